"""The privacy guarantee ε of a cell with the setting `dp`, and the cases that have none."""

from collections.abc import Mapping
from typing import Any

from fl.metrics.remarks import attack_is_declared, attack_reads_updates, stages_of
from fl.settings.values import round_share

_LEAST_NOISE = 1e-3
"""With less noise than this, ε is in the hundreds of thousands."""


def why_void(s: Mapping[str, Any], has_statistics: bool) -> str | None:
    """Return the reason why this cell has no privacy guarantee, or None if it has one."""
    if s["dp"]["noise"] < _LEAST_NOISE:
        return f"dp.noise is {s['dp']['noise']:g}, so the updates are only clipped"
    if not is_plain_mean(s):
        return (
            f"the noise is calibrated to the plain mean, and under {s['defense']['name']} one "
            "client can move the aggregate further"
        )
    if has_statistics and s["update_vector"] == "parameters":
        return (
            "the model's BatchNorm statistics are averaged with no clipping or noise. Use a model "
            "without them, or update_vector: state_dict"
        )
    if s["init_from"]:
        return "the model that it starts from may have been trained on the same clients' data"
    if s["knowledge"] != "own" and attack_reads_updates(s):
        return (
            f"{s['attack']['name']} reads the honest updates, and its attackers can pass them on. "
            "Set knowledge: own"
        )
    return None


def is_plain_mean(s: Mapping[str, Any]) -> bool:
    first, *others = stages_of(s)
    return not others and first["name"] == "fedavg" and not first["weighted"]


def epsilon(s: Mapping[str, Any]) -> float:
    """Return ε for all rounds, between data sets that differ in one honest client's examples.

    A round samples without replacement (Wang, Balle and Kasiviswanathan, AISTATS 2019). Replacing a
    client's examples can move the sum of the updates by twice the clipping norm.
    """
    import dp_accounting as dp

    accounted = []
    for population, sampled in _strata(s):
        event: Any = dp.GaussianDpEvent(s["dp"]["noise"] / 2)
        # A client's memory can reveal when it was sampled. Sampling then adds no privacy.
        if not s["worker_momentum"] and s["client_buffers"] == "global":
            event = dp.SampledWithoutReplacementDpEvent(population, sampled, event)
        accountant = dp.rdp.RdpAccountant(neighboring_relation=dp.NeighboringRelation.REPLACE_ONE)
        accounted.append(accountant.compose(event, s["rounds"]).get_epsilon(s["dp"]["delta"]))
    return float(max(accounted))


def _strata(s: Mapping[str, Any]) -> list[tuple[int, int]]:
    """Return each group of honest clients as its size and the most that a round samples from it."""
    clients, n = s["clients"], s["per_round"]
    attackers, active = round_share(s["malicious"], clients), attack_is_declared(s)
    if s["attackers"] == "count":
        drawn = round_share(s["malicious"], n)
        strata = [(clients - attackers, n - drawn), *([] if active else [(attackers, drawn)])]
    else:
        # Attackers know which of them were sampled, so only the honest clients count.
        honest = clients - attackers if active else clients
        strata = [(honest, min(n, honest))]
    return [stratum for stratum in strata if stratum[1]] or [(1, 1)]
