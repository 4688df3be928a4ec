"""Our aggregation rules beside those of ByzFL and Flower, on the same updates."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from fl.bench.workloads import Bench, Section, interleaved, seconds
from fl.defenses.standalone import aggregate

CLIENTS = (50, 500)
_FEW = 50
"""The most clients for Flower's Bulyan and ByzFL's NNM. With 500 they need hours and 70 GB."""
_SLOW_SECONDS = 5.0
"""A contender that takes longer is timed once."""
Works = dict[str, Callable[[], object]]


def rules(bench: Bench) -> Section:
    """Milliseconds on random updates of the cross-device model's size, with `f` a tenth of them."""
    size, table = bench.simulation(bench.cross_device).network.size, {}
    for n in CLIENTS:
        rows, f = torch.randn(n, size, device=bench.device).mul_(size**-0.5), n // 10
        peers = {"byzfl": _byzfl(rows, f), "flower": _flower(rows, f)}
        for name, spec in _ours(f).items():
            works = {peer: own[name] for peer, own in peers.items() if name in own}
            if not works:
                continue
            times = _timed({"ours": partial(_first_round, spec, rows), **works}, bench)
            lead = min(times[peer] for peer in works) / times["ours"]
            table[f"{name}, {n}"] = {f"{who} ms": 1000 * t for who, t in times.items()}
            table[f"{name}, {n}"]["times the faster peer"] = lead
    return table


def _first_round(spec: Any, rows: torch.Tensor) -> object:
    return aggregate(spec, rows, state={})


def _timed(works: Works, bench: Bench) -> dict[str, float]:
    first = {name: seconds(work, bench.device) for name, work in works.items()}
    quick = {name: work for name, work in works.items() if first[name] < _SLOW_SECONDS}
    return first | interleaved(quick, bench.device, bench.repeats)


def _ours(f: int) -> dict[str, Any]:
    """Return our rules by name. Those that iterate take as many steps as the other library's."""
    assuming = ("trimmed_mean", "krum", "multi_krum", "bulyan", "caf")
    return {
        "fedavg": "fedavg",
        "median": "median",
        **{name: {"name": name, "f": f} for name in assuming},
        **{name: [{"name": name, "f": f}, "fedavg"] for name in ("nnm", "arc")},
        "buckets": [{"name": "buckets", "size": 2}, "fedavg"],
        "rfa": {"name": "rfa", "steps": 3, "tolerance": 0},
        "centered_clipping": {"name": "centered_clipping", "tau": 0.5, "steps": 3},
    }


def _byzfl(rows: Tensor, f: int) -> Works:
    if not find_spec("byzfl"):
        return {}
    import byzfl

    whole = {
        "fedavg": byzfl.Average(),
        "median": byzfl.Median(),
        "trimmed_mean": byzfl.TrMean(f),
        "krum": byzfl.Krum(f),
        "multi_krum": byzfl.MultiKrum(f),
        "caf": byzfl.CAF(f),
        "rfa": byzfl.GeometricMedian(T=3),
        "centered_clipping": byzfl.CenteredClipping(L=3, tau=0.5),
    }
    stages = {"nnm": byzfl.NNM(f), "arc": byzfl.ARC(f), "buckets": byzfl.Bucketing(2)}
    if len(rows) > _FEW:
        del stages["nnm"]

    copied = rows.clone()  # Its ARC writes into the updates.

    def then_mean(stage: Callable[[Tensor], Tensor]) -> Tensor:
        return stage(copied).mean(0)

    return {name: partial(rule, rows) for name, rule in whole.items()} | {
        name: partial(then_mean, stage) for name, stage in stages.items()
    }


def _flower(rows: Tensor, f: int) -> Works:
    if not find_spec("flwr"):
        return {}
    from flwr.server.strategy import aggregate as flower

    n, results = len(rows), [([row], 1) for row in rows.cpu().numpy()]
    works: Works = {
        "fedavg": lambda: flower.aggregate(results),
        "median": lambda: flower.aggregate_median(results),
        "trimmed_mean": lambda: flower.aggregate_trimmed_avg(results, f / n),
        "krum": lambda: flower.aggregate_krum(results, f, 0),
        "multi_krum": lambda: flower.aggregate_krum(results, f, n - f),
    }
    if n <= _FEW:
        krum = flower.aggregate_krum
        works["bulyan"] = lambda: flower.aggregate_bulyan(list(results), f, krum, to_keep=0)
    return works
