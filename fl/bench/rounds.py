"""Times whole rounds: against the baseline and other libraries, by phase, and at larger sizes."""

import copy
from statistics import median
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from fl.bench.peers import PEERS, installed_peers
from fl.bench.textbook import Textbook
from fl.bench.workloads import CROSS_SILO, DEMO, Bench, Section, interleaved
from fl.engine.metrics.clock import PHASES
from fl.engine.runner.output import peak_memory_mb
from fl.engine.simulation import Simulation


def cross_device(bench: Bench) -> Section:
    variants: dict[str, dict[str, Any]] = {"auto": {}, "fp32": {"precision": "fp32"}}
    if bench.gpu:
        variants |= {
            "no kernels": {"kernels": False},
            "no graph": {"graph": False},
            "looped": {"engine": "looped"},
        }
    ours = {name: bench.simulation(bench.cross_device, **v) for name, v in variants.items()}
    if ours["auto"].choice.cpu_kernel:
        ours["no kernels"] = bench.simulation(bench.cross_device, kernels=False)
    return _against_baseline(bench, ours, bench.repeats, peers=True)


def demo(bench: Bench) -> Section:
    ours = {"auto": bench.simulation(DEMO), "looped": bench.simulation(DEMO, engine="looped")}
    return _against_baseline(bench, ours, 3 * bench.repeats, peers=False)


def population(bench: Bench) -> Section:
    ours = {f"{n} clients": bench.simulation(bench.cross_device, clients=n) for n in (500, 5000)}
    times = interleaved({name: s.advance for name, s in ours.items()}, bench.device, bench.repeats)
    return {name: {"ms": 1000 * t, "ratio": t / times["500 clients"]} for name, t in times.items()}


def cross_silo(bench: Bench) -> Section:
    """Time a cross-silo round. A CPU needs about a minute for one, so it runs only one."""
    simulation = bench.simulation(CROSS_SILO)
    for _ in range(3 if bench.gpu else 1):
        simulation.advance()
    milliseconds = 1000 * simulation.state.timings[-1]["round"]
    return {"auto": {"ms": milliseconds, "peak_mb": peak_memory_mb(bench.device)}}


def _against_baseline(
    bench: Bench, ours: dict[str, Simulation], repeats: int, peers: bool
) -> Section:
    baseline = Textbook(ours["auto"])
    contenders = {
        "baseline": baseline.advance,
        **(installed_peers(baseline) if peers else {}),
        **{name: simulation.advance for name, simulation in ours.items()},
    }
    times = interleaved(contenders, bench.device, repeats)
    rows: Section = {
        name: {"ms": 1000 * t, "speedup": times["baseline"] / t} for name, t in times.items()
    }
    flops = _training_flops(baseline)
    peaks = {dtype: _matmul_peak(bench, dtype) for dtype in {s.choice.dtype for s in ours.values()}}
    for name, simulation in ours.items():
        choice, warm = simulation.choice, simulation.state.timings[1:]
        phases = {phase: median(timing[phase] for timing in warm) for phase in PHASES}
        rows[name] |= {
            "as": " ".join([choice.engine, choice.precision, *simulation.paths.remarks]),
            **{f"{phase}_ms": 1000 * t for phase, t in phases.items()},
            "gflops": flops / phases["training"] / 1e9,
            "peak_gflops": peaks[choice.dtype] / 1e9,
        }
    for name in PEERS.keys() - rows.keys() if peers else ():
        rows[name] = {"as": "not installed"}
    return rows


def _training_flops(work: Textbook) -> int:
    """The operations in a round's convolutions and matrix products, forward and backward."""
    s = work.settings
    with FlopCounterMode(display=False) as counter:
        copy.deepcopy(work.model)(work.x[: s.batch_size]).sum().backward()
    return counter.get_total_flops() * s.per_round * (s.local_steps or 1)


def _matmul_peak(bench: Bench, dtype: torch.dtype) -> float:
    side = 8192 if bench.gpu else 1024
    matrix = torch.randn(side, side, device=bench.device).to(dtype)
    return 2 * side**3 / interleaved({"": lambda: matrix @ matrix}, bench.device, 3)[""]
