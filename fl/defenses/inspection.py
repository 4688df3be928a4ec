"""Helpers for defenses that look inside the clients' models, or compare them with the server's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fl.defenses.base import Server
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.streams import torch_generator

if TYPE_CHECKING:
    from fl.models.network import Network

T = TypeVar("T")


def head_spans(network: Network, reader: str) -> tuple[slice, slice | None]:
    """Return where the last layer's weight matrix and bias lie in an update.

    The bias is None if the layer trains none. `reader` names the defense in the error message.
    """
    layer = network.module.get_submodule(network.layout.head or network.require_embedding())
    spans = dict(zip(map(id, network.parameters), network.trainable.values(), strict=True))
    weight, bias = (spans.get(id(getattr(layer, name, None))) for name in ("weight", "bias"))
    if weight is None:
        raise InputError(
            f"{reader} reads the updates of the last layer's weight matrix, and this model does "
            "not train one. Let a plain, unfrozen nn.Linear give the logits."
        )
    return weight, bias


def span_of(network: Network, layer: str, tensor: str) -> slice | None:
    """Where a layer's tensor lies in an update, if the layer trains one of that name."""
    return network.trainable.get(f"{layer}.{tensor}".lstrip("."))


def head_bias(network: Network) -> slice | None:
    """Where the head's bias lies in an update, if the model has a head that trains one."""
    head = network.layout.head
    return None if head is None else span_of(network, head, "bias")


def noise_inputs(server: Server, count: int, rng: np.random.Generator) -> torch.Tensor:
    """Draw inputs that are uniform in [0, 1], or uniform tokens. Every device gets the same."""
    network, like = server.need("network"), server.need("weights")
    if (shape := network.input_shape) is None:
        raise InputError(
            "This defense needs the shape of one input (input_shape=, or auxiliary=(x, y))."
        )
    uniform = torch.rand(count, *shape, generator=torch_generator(rng, torch.device("cpu")))
    return network.noise(uniform.to(like))


def server_update(updates: Updates, server: Server, examples: int | None = None) -> torch.Tensor:
    """Return `server.update(examples)`, after checking that it has the shape of one row."""
    own = server.update(examples)
    if own.shape != updates.rows.shape[1:]:
        raise InputError(
            f"server_update has the shape {tuple(own.shape)}, not ({updates.rows.shape[1]},)."
        )
    return own


def descent(
    network: Network,
    weights: torch.Tensor,
    stats: torch.Tensor,
    x: torch.Tensor,
    y: torch.Tensor,
    balanced: bool = False,
) -> torch.Tensor:
    """Return minus the gradient of a model's mean loss. `balanced` weights all classes alike."""
    with torch.inference_mode(False), torch.enable_grad():
        weights = weights.detach().clone().requires_grad_()
        logits = network.differentiable(weights, stats, x.clone())
        losses = torch.nn.functional.cross_entropy(logits, y.clone(), reduction="none")
        shares = (y[:, None] == y).sum(1).reciprocal() if balanced else torch.ones_like(losses)
        return -torch.autograd.grad((losses * shares).sum() / shares.sum(), weights)[0]


def on_pool(measure: Callable[..., T], server: Server, examples: int) -> T:
    """Return `measure(network, weights, stats, x, y)` for the global model and the pool's examples.

    No update goes into it, so an attack's queries of one round share the value.
    """
    cache = {} if server.query_cache is None else server.query_cache
    if (key := f"{measure.__qualname__} on {examples}") not in cache:
        x, y = (part[: server.pool_size(examples)] for part in server.need("pool"))
        cache[key] = measure(server.need("network"), server.need("weights"), server.stats, x, y)
    return cache[key]


def cached_by_row(
    key: str,
    measure: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    updates: Updates,
    server: Server,
) -> torch.Tensor:
    """Return `measure(rows, stats)`, and reuse its values between an attack's queries.

    The honest rows are the same in every query of a round, so only rows that changed are measured
    again. The value of a row must depend on nothing else that changes within the round.
    """
    rows, stats, cache = updates.rows, updates.stats, server.query_cache
    if cache is None:
        return measure(rows, stats)
    if key not in cache or cache[key][0].shape != rows.shape:
        cache[key] = rows.clone(), stats.clone(), measure(rows, stats)
        return cache[key][2].clone()
    old_rows, old_stats, values = cache[key]
    new = ((rows != old_rows).any(1) | (stats != old_stats).any(1)).nonzero()[:, 0]
    if len(new):
        old_rows[new], old_stats[new] = rows[new], stats[new]
        values[new] = measure(rows[new], stats[new])
    return values.clone()
