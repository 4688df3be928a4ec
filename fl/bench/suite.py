"""Running the benchmark's sections, and showing and saving their figures."""

import gc
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from fl import __version__
from fl.bench import lora, methods, peer_rules, rounds, small
from fl.bench.workloads import Bench
from fl.engine.hardware import configured, hardware_name, pick_device
from fl.engine.runner.output import peak_memory_mb
from fl.errors import unknown
from fl.files import write_json

SECTIONS = {
    "cross_device": rounds.cross_device,
    "demo": rounds.demo,
    "small": small.rounds,
    "population": rounds.population,
    "cross_silo": rounds.cross_silo,
    "lora": lora.short_texts,
    "lora_full": lora.full_texts,
    "attacks": methods.attacks,
    "screening": methods.screening,
    "rules": peer_rules.rules,
}


def run_sections(
    names: Sequence[str],
    asked: str,
    threads: int,
    repeats: int,
    overrides: dict[str, Any],
    out: Path,
) -> None:
    """Print each section as it ends, and keep `out` up to date."""
    for name in names:
        if name not in SECTIONS:
            raise unknown("benchmark section", name, SECTIONS)
    device = pick_device(asked)
    bench = Bench(device, repeats, overrides)
    report: dict[str, Any] = {
        "hardware": hardware_name(device),
        "host": hardware_name(torch.device("cpu")),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "fl": __version__,
        "threads": threads,
        "repeats": repeats,
        "overrides": overrides,
        "sections": {},
        "peak_memory_mb": {},
    }
    print(f"{report['hardware']}, torch {report['torch']}, {threads} thread(s)", flush=True)
    for name in names or SECTIONS:
        with configured(device, threads):
            rows = report["sections"][name] = SECTIONS[name](bench)
        report["peak_memory_mb"][name] = round(peak_memory_mb(device))
        write_json(out, report)
        table = pd.DataFrame.from_dict(rows, orient="index")
        print(f"\n{name}\n{table.to_string(na_rep='', float_format='%.2f')}", flush=True)
        gc.collect()
        if bench.gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
