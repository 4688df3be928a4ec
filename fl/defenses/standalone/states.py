"""From state dicts to the flat vectors that a defense works on, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fl.defenses.apply import Outcome, defend
from fl.defenses.base import Defense, Server
from fl.errors import InputError
from fl.lazy import torch

if TYPE_CHECKING:
    from fl.models.network import Network

StateDict = Mapping[str, Any]


@dataclass(frozen=True)
class _FlatEntries:
    """The entries of a state dict that make up one flat vector, in order."""

    shapes: dict[str, torch.Size]

    @classmethod
    def of(cls, template: StateDict, names: Sequence[str]) -> _FlatEntries:
        return cls({name: torch.as_tensor(template[name]).shape for name in names})

    @property
    def sizes(self) -> list[int]:
        return [shape.numel() for shape in self.shapes.values()]

    def stack(self, states: Sequence[StateDict], like: torch.Tensor) -> torch.Tensor:
        """One row for each state dict, with the type and the device of `like`."""
        rows = like.new_empty(len(states), sum(self.sizes))
        for position, (state, row) in enumerate(zip(states, rows, strict=True)):
            for name, target in self.unflatten(row).items():
                if name not in state:
                    raise InputError(f"The state dict at position {position} has no '{name}'.")
                value = torch.as_tensor(state[name])
                if value.shape != target.shape:
                    raise InputError(
                        f"In the state dict at position {position}, '{name}' has the shape "
                        f"{tuple(value.shape)}, not {tuple(target.shape)}."
                    )
                target.copy_(value)
        return rows

    def unflatten(self, vector: torch.Tensor) -> dict[str, torch.Tensor]:
        """Views of the vector, by name."""
        parts = zip(self.shapes.items(), vector.split(self.sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}


def on_model(
    method: Defense,
    states: Sequence[StateDict],
    rows: torch.Tensor,
    server: Server,
    model: torch.nn.Module,
) -> tuple[Outcome, dict[str, torch.Tensor]]:
    """Run the defense on updates from this global model. Also return the next state dict."""
    network: Network = server.need("network")
    weights, original = server.need("weights"), model.state_dict()
    if states:
        stats = _FlatEntries.of(original, list(network.stat_layers)).stack(states, rows)
        rows = _FlatEntries(network.shapes).stack(states, rows).sub_(weights)
    elif rows.shape[1] == network.size:
        stats = server.stats.expand(len(rows), -1)
    else:
        raise InputError(
            f"Each update has {rows.shape[1]} values, but the model has {network.size} trainable "
            "parameters. Flatten them in the order of model.parameters(), without buffers."
        )
    outcome = defend(method, rows, stats, server)
    network.load(weights + outcome.update, outcome.stats)
    new = network.module.state_dict()
    return outcome, {
        name: new[name].to(value) if isinstance(value, torch.Tensor) else value
        for name, value in original.items()
    }


def on_states(
    method: Defense, states: Sequence[StateDict], like: torch.Tensor, server: Server
) -> tuple[Outcome, dict[str, torch.Tensor] | None]:
    """Run the defense on the clients' models themselves, for a caller with no global model."""
    from fl.models.probe import is_running_statistic

    if not method.origin_free:
        raise InputError(
            f"{method.name} needs the global model (model=) to turn state dicts into updates."
        )
    first = {name: torch.as_tensor(value) for name, value in states[0].items()}
    real = [name for name, value in first.items() if value.is_floating_point()]
    if not real:
        raise InputError("The state dicts hold no floating-point tensor.")
    parameters = _FlatEntries.of(first, [name for name in real if not is_running_statistic(name)])
    statistics = _FlatEntries.of(first, [name for name in real if is_running_statistic(name)])
    outcome = defend(method, parameters.stack(states, like), statistics.stack(states, like), server)
    if not outcome.kept.any():
        return outcome, None
    new = first | parameters.unflatten(outcome.update) | statistics.unflatten(outcome.stats)
    return outcome, {name: new[name].to(value, copy=True) for name, value in first.items()}
