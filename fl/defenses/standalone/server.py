"""Gives `fl.aggregate`'s `Server` its model, its examples and its way to train."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fl.defenses.base import Server, ServerData
from fl.defenses.standalone.states import StateDict
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.schema import Settings
from fl.streams import torch_seed

if TYPE_CHECKING:
    from fl.models.network import Network
    from fl.models.probe import Layout

DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}
"""The settings of a default cell."""


def with_model(
    server: Server,
    model: torch.nn.Module,
    states: Sequence[StateDict],
    like: torch.Tensor,
    embedding: str | None,
    shape: Sequence[int] | None,
) -> Server:
    """Add a copy of the model to the server, and the first example of each class."""
    if not isinstance(model, torch.nn.Module) or not any(
        parameter.requires_grad for parameter in model.parameters()
    ):
        raise InputError("model must be an nn.Module with trainable parameters.")
    if any(map(torch.nn.parameter.is_lazy, model.parameters())):
        raise InputError("The model has a lazy layer with no weights yet. Run it on one batch.")
    if server.pool is not None:
        x, y = server.pool
        firsts = np.sort(np.unique(y.cpu().numpy(), return_index=True)[1])
        server = replace(server, data=ServerData((x[firsts], y[firsts]), (x, y)))
    with torch.inference_mode(False):  # The probe takes gradients.
        network = _network(model, states, like, embedding, shape, server.pool)
    return replace(server, network=network, weights=network.weights(), stats=network.stats())


def _network(
    model: torch.nn.Module,
    states: Sequence[StateDict],
    like: torch.Tensor,
    embedding: str | None,
    shape: Sequence[int] | None,
    pool: tuple[torch.Tensor, torch.Tensor] | None,
) -> Network:
    from fl.models.network import Network, copied, sample_inputs
    from fl.models.probe import declared

    module = copied(model).to(like.device, like.dtype)
    classes, layout = None if pool is None else int(pool[1].max()) + 1, None
    if shape:
        layout = _probed(module, sample_inputs(module, shape), classes, "input_shape")
    if pool is not None:
        layout = _probed(module, pool[0][[0, -1]], classes, "auxiliary")
        shape = shape or pool[0].shape[1:]
    if layout is None and not any(p.dim() > 2 for p in module.parameters()):
        # An MLP's input has the width of one of its linear layers, so try each.
        for layer in module.modules():
            if layout is None and isinstance(layer, torch.nn.Linear):
                with suppress(Exception):  # Whatever the model raises on a wrong guess.
                    layout = _probed(module, sample_inputs(module, [layer.in_features]), None, "")
                    shape = [layer.in_features]
    # With no input to run the model on, the buffers that learn are those that clients changed.
    layout = layout or declared(module, _changed(model, states))
    return Network(module, embedding, tuple(shape) if shape else None, None, layout, classes)


def _probed(module: torch.nn.Module, x: torch.Tensor, classes: int | None, argument: str) -> Layout:
    from fl.models.probe import declared, probe

    known = declared(module)
    unknown = dict(module.named_buffers()).keys() - known.statistics.keys() - known.counters.keys()
    try:
        return probe(
            module, x.clone(memory_format=torch.contiguous_format), classes, train=bool(unknown)
        )
    except InputError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"The model cannot take the inputs of {argument}=, each {x.dtype} with the shape "
            f"{tuple(x.shape[1:])}: {error}"
        ) from None


def _changed(model: torch.nn.Module, states: Sequence[StateDict]) -> frozenset[str]:
    """The buffers in which most clients differ from the global model."""

    def differs(state: StateDict, name: str, buffer: torch.Tensor) -> bool:
        return name in state and not torch.as_tensor(state[name]).to(buffer).equal(buffer)

    return frozenset(
        name
        for name, buffer in model.named_buffers()
        if 2 * sum(differs(state, name, buffer) for state in states) > len(states)
    )


def trainer(given: Any, server: Server, like: torch.Tensor) -> Callable[[int], Any] | None:
    """Return the function for `Server.train`, or None if the server has no way to train."""
    if given is not None and not callable(given):
        return lambda _: torch.as_tensor(given).to(like)
    if server.network is None or (given is None and server.pool is None):
        return None

    def train(count: int) -> torch.Tensor:
        from fl.models.network import Network, copied

        shared = server.need("network")
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.random.fork_rng([like.device] if like.is_cuda else []),
        ):
            module, seed = copied(shared.module).train(), torch_seed(server.rng)
            network = Network(module, layout=shared.layout, classes=shared.classes)
            if given is None:
                return _train_by_default(network, server, count, seed)
            torch.default_generator.manual_seed(seed)
            given(module)
            return Network(module).weights() - server.need("weights")

    return cache(train)


def _train_by_default(network: Network, server: Server, count: int, seed: int) -> torch.Tensor:
    """Train as a client of a default cell does."""
    from fl.models.training.local import Batch, LocalTraining
    from fl.models.training.looped import Looped

    steps, batch, rate = DEFAULTS["local_steps"], DEFAULTS["batch_size"], DEFAULTS["lr"]
    server.notes.append(f"the server trained {steps} SGD steps of {batch} examples at rate {rate}")
    x, y = server.need("pool")
    order = np.resize(server.rng.permutation(count), (steps, 1, batch))
    examples = torch.from_numpy(order).to(y.device)
    task = LocalTraining(
        weights=network.weights(),
        stats=network.stats()[None],
        lr=rate,
        batches=Batch(examples, y[examples]),
        steps=[steps],
        seeds=[seed],
        inputs=lambda index, _: x[index],
    )
    rows, _ = Looped(network).train(task)
    return rows[0]
