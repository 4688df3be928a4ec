"""The last step of a round: it records the defense's verdicts and evaluates the new model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fl.attacks.base import ClientUpdates
from fl.defenses.apply import Outcome
from fl.defenses.base import Defense, Server
from fl.defenses.numerics import finite_rows
from fl.engine.attackers.triggers import Triggers
from fl.engine.data.batches import to_device
from fl.engine.data.federation import Federation
from fl.engine.metrics import records
from fl.engine.metrics.evaluation import Evaluator
from fl.engine.round import Round, RoundUpdates
from fl.engine.state import Model, State
from fl.errors import InputError
from fl.metrics.lifespan import lifespan
from fl.settings.schema import Settings
from fl.store.folder import RECORDED
from fl.streams import stream

_MAX_RECORDED = 32


class MetricsRecorder:
    def __init__(
        self, settings: Settings, federation: Federation, evaluate: Evaluator, triggers: Triggers
    ) -> None:
        assert isinstance(settings.defense, Defense)
        self._settings, self._defense = settings, settings.defense
        self._federation, self._evaluate, self._triggers = federation, evaluate, triggers
        self._whole = settings.update_vector == "state_dict"

    def measure(
        self,
        model: Model,
        outcome: Outcome,
        updates: RoundUpdates,
        round: Round,
        state: State,
        server_view: Server,
    ) -> tuple[dict[str, Any], bool]:
        """Return the round's row of rounds.csv, and whether the new `model` has diverged.

        `state` still holds the model from before the round. The defense's verdicts and the
        optional records are added to its histories.
        """
        s, t = self._settings, round.number
        due, measures = t % s.eval_every == 0 or t == s.rounds, {}
        if due:
            measures = self._measures(state, self._voters(t, model), model.stats)
        elif self._backdoor_lives(state, t):
            self._triggers.stamp_test(state)
            measures["attack_success"] = self._evaluate.success(model.weights, model.stats)
        scores = outcome.shares * math.nan if outcome.scores is None else outcome.scores
        columns = (outcome.kept, outcome.finite, updates.hostile, scores, outcome.shares)
        finite, verdicts, *values = _downloaded(
            torch.cat(model).isfinite().all(),
            torch.stack([column.float() for column in (*columns, *outcome.recorded.values())]),
            *measures.values(),
        )
        row, honest_all_failed = self._note_verdicts(round, state, outcome, verdicts)
        if honest_all_failed and s.secure_groups:  # Attackers may have spoiled all their groups.
            own = torch.stack([finite_rows(part) for part in updates.sent]).all(0).cpu().numpy()
            honest_all_failed = not own[~round.malicious].any()
        measured = dict(zip(measures, map(float, values), strict=True))
        # A validation set takes the test set's place, so that no test example decides a tuning.
        loss = measured.get("validation_loss", measured.get("loss", 0))
        # Under `update_vector: state_dict`, a BatchNorm variance can become negative. The loss is
        # then not finite, but training does not use that variance and can go on.
        spoiled = not math.isfinite(loss) and not self._whole
        diverged = honest_all_failed or not finite or spoiled
        if due and s.record and not diverged:
            self._record(model, updates.sent, round, state, server_view)
        if diverged:
            measures = self._measures(state, state.weights[None], state.stats)
            measured = {name: float(value) for name, value in measures.items()}
            round.notes.append("diverged; the measures are those of the model before this round")
        measured.pop("validation_loss", None)
        return row | measured | {"notes": "; ".join(round.notes)}, diverged

    def final_answers(self, state: State) -> np.ndarray:
        """Return the test predictions from which the last round's accuracy was computed."""
        if self._evaluate.test_answers is not None:
            return self._evaluate.test_answers.cpu().numpy()
        # The cell resumed after its last round, so this process has evaluated nothing yet.
        models = state.weights[None] if state.diverged else self._voters(state.round, state.model)
        return self._evaluate.answers(models, state.stats, self._federation.test)[0].cpu().numpy()

    def _measures(self, state: State, models: Tensor, stats: Tensor) -> dict[str, Tensor]:
        self._triggers.stamp_test(state)
        measures = self._evaluate(models, stats)
        if control := state.twin:
            success = self._evaluate.success(control["weights"], control["stats"])
            measures["unpoisoned_success"] = success
        elif self._triggers.has_control_run:
            measures["unpoisoned_success"] = measures["attack_success"]
        return measures

    def _backdoor_lives(self, state: State, t: int) -> bool:
        """Whether `lifespan` needs this round's success: from `attack_stop` until it fades."""
        stop = self._settings.attack_stop
        if self._federation.backdoor is None or stop is None or t < stop:
            return False
        return t == stop or bool(lifespan(state.rounds, stop)["lifespan_is_lower_bound"])

    def _note_verdicts(
        self, round: Round, state: State, out: Outcome, verdicts: np.ndarray
    ) -> tuple[dict[str, Any], bool]:
        """Store each client's score and verdict.

        Return their counts for rounds.csv, and whether no honest client's update was finite.
        """
        score, weight, *recorded = verdicts[3:].astype(np.float32)
        kept, finite, hostile = verdicts[:3] > 0
        _note_recorded(round, state, dict(zip(out.recorded, recorded, strict=True)))
        _append(
            state.clients,
            client=round.sampled.astype(np.int32),
            malicious=_by_sampled(round, round.malicious, False),
            hostile=_by_sampled(round, hostile, False),
            kept=_by_sampled(round, kept, False),
            finite=_by_sampled(round, finite, True),
            score=_by_sampled(round, score, math.nan),
            weight=_by_sampled(round, weight, 0),
            **({"sent": round.present} if self._settings.client_dropout else {}),
        )
        state.judged |= out.judged
        state.score_signs.append(-1 if out.higher_is_better else 1)
        counted = {
            # The defense never sees an update that is not finite, so those count in no rate.
            "attackers": finite & hostile,
            "attackers_rejected": finite & hostile & ~kept,
            "benign": finite & ~hostile,
            "benign_rejected": finite & ~hostile & ~kept,
            "non_finite": ~finite,
            "dropped_out": ~round.present,
        }
        row = {"round": round.number, **{name: int(mask.sum()) for name, mask in counted.items()}}
        honest = finite[~round.malicious]
        return row, len(honest) > 0 and not honest.any()

    def _voters(self, t: int, model: Model) -> Tensor:
        voters = None
        if t == self._settings.rounds:
            voters = self._defense.voters(model.weights, stream(self._settings.seed, "voters"))
        return model.weights[None] if voters is None else voters

    def _record(
        self, model: Model, sent: ClientUpdates, round: Round, state: State, server_view: Server
    ) -> None:
        device, backdoor = model.weights.device, self._federation.backdoor
        snapshot = records.Snapshot(
            server_view,
            *sent,
            malicious=to_device(_by_sampled(round, round.malicious, False), device),
            weights=torch.cat(model) if self._whole else model.weights,
            new_stats=model.stats,
            backdoor=None if backdoor is None else (backdoor.inputs(slice(None)), backdoor.y),
        )
        if not round.present.all():  # A dropout is recorded like an update that is not finite.
            rows, stats = (_by_sampled(round, part.cpu().numpy(), math.nan) for part in sent)
            snapshot = replace(
                snapshot, rows=to_device(rows, device), stats=to_device(stats, device)
            )
        arrays = records.measure(self._settings.record, snapshot)
        _append(state.records, **{**arrays, "round": np.array(round.number)})


def _downloaded(*tensors: Tensor) -> list[np.ndarray]:
    """Copy the tensors to the host in one float64 transfer, so that it waits for a GPU once."""
    flat = torch.cat([tensor.detach().double().flatten() for tensor in tensors]).cpu()
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).numpy() for part, tensor in zip(parts, tensors, strict=True)]


def _note_recorded(round: Round, state: State, recorded: dict[str, np.ndarray]) -> None:
    """Store what the defense has recorded. A name has NaN in every round that did not give it."""
    arrays = {RECORDED + name: _by_sampled(round, v, math.nan) for name, v in recorded.items()}
    names = [key for key in state.clients | arrays if key.startswith(RECORDED)]
    if len(names) > _MAX_RECORDED:
        raise InputError(
            f"server.record has been given more than {_MAX_RECORDED} names, such as "
            f"'{names[-1].removeprefix(RECORDED)}'. Use the same names in every round."
        )
    for key in names:
        nothing = np.full(len(round.sampled), math.nan, np.float32)
        if key not in state.clients:
            state.clients[key] = [nothing] * state.round
        state.clients[key].append(arrays.get(key, nothing))


def _by_sampled(round: Round, values: np.ndarray, dropout: float) -> np.ndarray:
    """Give each dropped-out client the value `dropout`, so that all rounds have one shape."""
    full = np.full((len(round.sampled), *values.shape[1:]), dropout, values.dtype)
    full[round.present] = values
    return full


def _append(history: dict[str, list[np.ndarray]], **arrays: np.ndarray) -> None:
    for name, array in arrays.items():
        history.setdefault(name, []).append(array)
