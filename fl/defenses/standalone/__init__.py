"""`fl.aggregate`: any defense, on a server of the user's own."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fl.defenses.apply import defend
from fl.defenses.base import Defense, Server, ServerData
from fl.defenses.standalone.arguments import example_counts, examples, per_client, states_or_rows
from fl.defenses.standalone.server import DEFAULTS, trainer, with_model
from fl.defenses.standalone.states import on_model, on_states
from fl.errors import InputError
from fl.lazy import torch
from fl.settings import registry
from fl.settings.method import Context, with_parts
from fl.settings.values import round_share
from fl.streams import stream


@dataclass(frozen=True)
class Aggregate:
    """The result of `fl.aggregate`. It holds NumPy arrays if the updates were not tensors."""

    update: Any
    """(d,) the aggregate; zero if nothing survived."""
    kept: Any
    """(n,) whether the client has a part in it."""
    scores: Any | None
    """(n,) NaN for a client that was not scored; None if the defense gives no scores."""
    weights: Any
    """(n,) each client's share in the aggregate."""
    finite: Any
    """(n,) False for an update that was dropped for holding NaN or infinity."""
    state_dict: dict[str, torch.Tensor] | None
    """The next global model, if a model or state dicts were given."""
    notes: list[str]
    """Notes on the round, such as a lowered f."""
    higher_is_better: bool = False
    """True if a high score means a trusted client, and False if it means a suspect one."""


def build_defense(
    spec: Any,
    n: int,
    parameters: Mapping[str, Any] | None = None,
    n_setting: str = "updates",
    partial_rounds: str | None = None,
) -> Defense:
    """The defense for n updates, with the defaults that a cell of that size would have."""
    context = Context(
        n=n,
        attackers=round_share(DEFAULTS["malicious"], n),
        n_setting=n_setting,
        partial_rounds=partial_rounds,
        can_broadcast=False,
    )
    given = {**registry.as_mapping("defense", spec), **(parameters or {})}
    return registry.build("defense", given, context)


def aggregate(
    defense: Any,
    updates: Any,
    *,
    model: torch.nn.Module | None = None,
    auxiliary: tuple[Any, Any] | None = None,
    state: dict[str, Any] | None = None,
    clients: Sequence[int] | None = None,
    sizes: Sequence[float] | None = None,
    server_update: Any = None,
    embedding: str | None = None,
    input_shape: Sequence[int] | None = None,
    seed: int | None = None,
    **parameters: Any,
) -> Aggregate:
    """Run a defense on one round. No argument is changed, apart from `state`.

    Args:
        defense: A name, a mapping with `name` and parameters, or a list of stages.
        updates: An (n, d) tensor or array of updates, or the state dicts of n clients' models.
        model: The global model that the clients started from.
        auxiliary: The server's examples (x, y), with x as the model takes it.
        state: A dict, at first empty, that holds the round number and the defense's memory. A
            defense that remembers or counts rounds needs it.
        clients: Lasting integer identities; by default the positions.
        sizes: Each client's number of examples; by default equal.
        server_update: For FLTrust: a (d,) update, or a function that trains a model in place.
        embedding: The layer whose input is the embedding; by default the one that gives the logits.
        input_shape: The shape of one input, for XMAM; by default that of the auxiliary x.
        seed: With the round number, it fixes the defense's random draws. Whoever knows it can
            predict them, so by default they are fresh.
        **parameters: The defense's parameters, such as `f`.

    Returns:
        An `Aggregate` with the combined `update`, each client's verdict, score and share, and the
        next global `state_dict` if a model or state dicts were given.

    Raises:
        InputError: If an argument is malformed, or the defense needs one that was not given.
    """
    from fl.models.precision import true_float32

    if seed is not None and seed < 0:
        raise InputError(f"seed cannot be negative, but is {seed}.")
    states, like = states_or_rows(updates)
    n = len(states or like)
    method = build_defense(defense, n, parameters)
    lasting, state = state is not None, {} if state is None else state
    if state.get("defense", method.name) != method.name:
        raise InputError(f"This state belongs to {state['defense']}. Give {method.name} a new one.")
    number = state.get("round", 0) + 1
    server = Server(
        round=number,
        clients=per_client("clients", range(n) if clients is None else clients, n),
        sizes=example_counts(sizes, n).to(like),
        weights=None,
        stats=like.new_zeros(0),
        rng=np.random.default_rng() if seed is None else stream(seed, "defense", number),
        memory=copy.deepcopy(state.get("memory", {})),
        data=ServerData(pool=None if auxiliary is None else examples(auxiliary, like)),
    )
    result: dict[str, torch.Tensor] | None
    with torch.no_grad(), true_float32():
        if model is not None:
            server = with_model(server, model, states, like, embedding, input_shape)
        server = replace(server, train=trainer(server_update, server, like))
        if model is not None:
            outcome, result = on_model(method, states, like, server, model)
        elif states:
            outcome, result = on_states(method, states, like, server)
        else:
            outcome, result = defend(method, like, like.new_zeros(n, 0), server), None
    if not lasting and (_counts_rounds(method) or _holds_anything(server.memory)):
        raise InputError(
            f"{method.name} depends on earlier rounds. Give it state=, a dict that is empty at "
            "first and the same in every round."
        )
    state.update(defense=method.name, round=number, memory=server.memory)
    arrays: list[Any] = [
        outcome.update,
        outcome.kept,
        outcome.scores,
        outcome.shares,
        outcome.finite,
    ]
    first = updates[0] if isinstance(updates, list | tuple) else updates
    if not states and not isinstance(first, torch.Tensor):
        arrays = [array if array is None else array.numpy() for array in arrays]
    update, kept, scores, weights, finite = arrays
    return Aggregate(
        update, kept, scores, weights, finite, result, server.notes, outcome.higher_is_better
    )


def _counts_rounds(method: Defense) -> bool:
    return any(getattr(part, "counts_rounds", False) for part in with_parts([method]))


def _holds_anything(memory: Any) -> bool:
    """Whether the memory holds a value. A chain gives each stage a dict, which may stay empty."""
    return any(map(_holds_anything, memory.values())) if isinstance(memory, dict) else True
