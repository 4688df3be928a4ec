"""A digest of the weights that a plugin's model loads, as opposed to those that it draws."""

import hashlib
import sys
from contextlib import redirect_stdout
from functools import lru_cache
from subprocess import CalledProcessError

from fl.lazy import call_with_torch
from fl.settings import plugins, registry
from fl.streams import global_generators


@lru_cache(maxsize=64)
def loaded_digest(name: str, shape: tuple[int, ...], classes: int, as_of: object) -> str | None:
    """Return the digest, or None if the model cannot be built. `as_of` only keys the cache."""
    origin = registry.lookup("model", name).origin
    if "torch" in sys.modules or not (origin and plugins.is_named(origin)):
        return _digest(name, shape, classes)
    try:
        return call_with_torch(
            __name__, "_digest_of_plugin", str(origin.file), name, shape, classes
        )
    except CalledProcessError:
        return None


def _digest_of_plugin(file: str, name: str, shape: list[int], classes: int) -> str | None:
    plugins.load_plugins([file])
    return _digest(name, tuple(shape), classes)


def _digest(name: str, shape: tuple[int, ...], classes: int) -> str | None:
    """Hash the tensors that are equal under two seeds. Random ones may differ between CPUs."""
    import torch

    states = []
    for seed in range(2):
        with global_generators(seed=seed), redirect_stdout(sys.stderr):
            try:
                module = registry.lookup("model", name).value(shape, classes)
                states.append(module.state_dict())
            except Exception:  # The cell says why, once it is to be trained.
                return None
    parameters, hashed = dict(module.named_parameters()), hashlib.sha256()
    for key, tensor in states[0].items():
        plain = type(tensor) is torch.Tensor and not tensor.is_meta and not tensor.is_sparse
        if plain and key in states[1] and tensor.cpu().equal(states[1][key].cpu()):
            # A buffer may be computed, with last bits that differ between CPUs.
            values = tensor if key in parameters else tensor.bfloat16()
            hashed.update(key.encode() + values.cpu().double().numpy().tobytes())
    return hashed.hexdigest()[:12]
