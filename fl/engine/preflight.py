"""Builds a cell's network, and checks before training that it suits the cell's settings."""

from pathlib import Path
from typing import Any

import torch

from fl.errors import InputError
from fl.models.building import build_for
from fl.models.network import Network
from fl.models.pretrained import files
from fl.settings import hub
from fl.settings.limits import check_client_memory, check_updates_fit
from fl.settings.method import with_parts
from fl.settings.schema import Settings, affecting
from fl.store.folder import CellFolder


def network_for(s: Settings, shape: tuple[int, ...], classes: int, device: torch.device) -> Network:
    network = build_for(s, shape, classes, device)
    check_network(s, network)
    gpu_bytes = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else None
    check_updates_fit(s, network.size, gpu_bytes)
    return network


def check_network(s: Settings, network: Network) -> None:
    check_client_memory(s, network.size, len(network.stats()))
    if s.engine == "stacked" and not network.stackable:
        raise InputError(
            f"The model '{s.model}' cannot be stacked: {network.why_not_stackable}. "
            "Use engine=looped."
        )
    if "gram_scores" in s.record:
        network.require_embedding()
    for method in with_parts([s.attack, s.defense]):
        method.check_network(network)


def load_start(s: Settings, network: Network, folder: Path) -> None:
    """Give the network the final weights of the cell in that folder."""
    parent = CellFolder(folder)
    result = parent.read_result()
    if result is None or not parent.weights.exists():
        raise InputError(f"init_from: {folder} holds no finished cell with its weights.pt.")
    if result["status"] != "done":
        raise InputError(f"init_from: the cell in {folder} diverged.")
    if hub.is_prefixed(s.model):
        _check_same_base(s, result, folder)
    tensors = torch.load(parent.weights, weights_only=True)
    try:
        network.module.load_state_dict(tensors)
    except RuntimeError:
        raise InputError(
            f"init_from: {parent.weights} does not fit the model '{s.model}'."
        ) from None


def _check_same_base(s: Settings, parent: dict[str, Any], folder: Path) -> None:
    """Check that the frozen weights are the parent's, since it stored only the trained ones."""
    theirs = parent["settings"]
    keys = ["finetune", *affecting("lora"), *(["seed"] if s.lora_frozen_a else [])]
    ours = s.model_dump(mode="json", include=set(keys))
    for key in keys:
        if theirs.get(key) != ours[key]:
            raise InputError(
                f"init_from: the cell in {folder} has {key}={theirs.get(key)}, and this one "
                f"{ours[key]}. Its weights fit only the same {key}."
            )
    digest = files.digest(hub.folder_of("model", s.model, s.data_dir))
    if s.finetune != "all" and parent["fingerprint"]["data"].get(theirs["model"]) != digest:
        raise InputError(
            f"init_from: the cell in {folder} was trained on other frozen weights than those of "
            f"{s.model}."
        )
