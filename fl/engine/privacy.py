"""The clipping and noise of client-level differential privacy. fl/metrics/privacy.py gives ε."""

import torch
from torch import Tensor

from fl.defenses.apply import Outcome
from fl.defenses.noise import noisy
from fl.defenses.numerics import clip_factors, norms, scaled
from fl.engine.state import Model, State
from fl.metrics.privacy import is_plain_mean
from fl.models.network import Network
from fl.settings.schema import Settings
from fl.streams import stream


class GaussianMechanism:
    """Clips each update, and adds Gaussian noise to the aggregate.

    BatchNorm's counters reveal how long a client trained, so they are set to zero in every update.
    """

    def __init__(self, settings: Settings, network: Network) -> None:
        assert settings.dp is not None
        self._settings, self._dp = settings, settings.dp
        self._averages = is_plain_mean({"defense": settings.defense.describe()})
        self._counters = slice(
            network.stat_columns.stop if network.stat_columns else network.size, None
        )
        self._variances = [at for name, at in network.stat_layers.items() if name.endswith("_var")]

    def clipped(self, rows: Tensor) -> Tensor:
        if rows[:, self._counters].numel():
            rows = rows.clone()
            rows[:, self._counters] = 0
        return scaled(rows, clip_factors(norms(rows), self._dp.clip))

    def noised(self, outcome: Outcome, round: int, state: State) -> Tensor:
        """Return the aggregate with noise.

        A plain mean is rescaled to the fixed divisor `per_round`. Otherwise the result would reveal
        how many clients answered with a finite update.
        """
        s, aggregate = self._settings, outcome.update
        if self._averages:
            aggregate = aggregate * (outcome.finite.sum() / s.per_round)
        # Under `init_from`, the stream differs from the parent's, so no noise is used twice.
        rng = stream(s.seed, f"privacy noise{state.start}", round)
        noised = noisy(
            aggregate, self._dp.noise * self._dp.clip / aggregate.new_full((), s.per_round), rng
        )
        return torch.cat([noised[: self._counters.start], 0 * aggregate[self._counters]])

    def valid(self, model: Model, before: Model) -> Model:
        """Give its last value back to each BatchNorm variance that the noise made non-positive."""
        stats = model.stats.clone()
        for at in self._variances:
            stats[at] = torch.where(stats[at] > 0, stats[at], before.stats[at])
        return model._replace(stats=stats)
