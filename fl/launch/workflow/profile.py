"""The resources that a Snakemake profile, command line or rule gives, laid over `slurm`.

`--set-resources` beats the section. `default-resources` fill in what the section leaves as it was
shipped. Whatever does not take effect is pointed out or refused.
"""

import re
import shlex
import tempfile
from collections.abc import Mapping
from typing import Any

from fl.errors import InputError
from fl.launch.logging import log
from fl.launch.resources import Resources, is_gpu, overridden, read_section, split_section

_KEYS = {
    "slurm_partition": "partition",
    "slurm_account": "account",
    "qos": "qos",
    "constraint": "constraint",
    "gpu": "gpus",
    "gpu_model": "gpu_type",
    "gres": "gres",
    "cpus_per_task": "cpus",
    "threads": "cpus",
    "mem_mb": "memory_mb",
    "mem_mb_per_cpu": "memory_mb",
    "runtime": "minutes",
}
_OPTIONS = {
    "mem_mb_per_cpu": "mem-per-cpu",
    "cpus_per_gpu": "cpus-per-gpu",
    "cluster": "clusters",
    "clusters": "clusters",
    "slurm_cluster": "clusters",
    "reservation": "reservation",
    "exclude": "exclude",
}
_TASKS = {
    "nodes": "nodes",
    "tasks": "ntasks",
    "tasks_per_gpu": "ntasks-per-gpu",
    "tasks_per_node": "ntasks-per-node",
}
_OTHERS = ("slurm_extra", "no_requeue", "precommand", "tmpdir", "mpi")
_DERIVED = re.compile(r"_.*|mem|mem_mib|disk(_mi?b)?")
"""Snakemake's own bookkeeping, and its other spellings of memory and disk."""


def given(resources: Mapping[str, Any]) -> dict[str, Any]:
    """Return a job's resources without those that Snakemake gives every job unasked.

    It shows as `<TBD>` a value that only the node can know.
    """
    own = {"mem_mb": 1000, "tmpdir": tempfile.gettempdir()}
    return {
        name: value
        for name, value in resources.items()
        if not _DERIVED.fullmatch(name)
        and value not in (None, own.get(name))
        and str(value) != "<TBD>"
    }


def for_own_rule(section: Mapping[str, Any], resources: Mapping[str, Any]) -> Resources:
    """Return what a job of the user's own rule asks for: the section's site, but no GPU."""
    common, _ = split_section(section)
    listed = Resources(gres=common.get("gres")).listed_gres
    common |= {"gpus": 0, "pack": 1, "workers": 1}
    if listed:
        common["gres"] = ",".join(part for part in listed if not is_gpu(part)) or None
    return read_section(_merged(common, {}, resources))[None]


def with_profile(
    section: Mapping[str, Any], defaults: Mapping[str, Any], forced: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the section for training jobs, and print what was taken and what gave way."""
    for name, value in {**defaults, **forced}.items():
        if (name == "mpi" and value) or (name in _TASKS and value not in (-1, 0, 1)):
            raise InputError(
                f"The resource {name}={value} cannot be honoured: a training job is one task on "
                "one node. To train several cells in a job, set pack and workers."
            )
    common, by_model = split_section(section)
    taken = {}
    for name, value in defaults.items():
        rival = _rival(name, value, common)
        if name in forced or (name in _KEYS and _KEYS[name] in map(_KEYS.get, forced)):
            continue
        if rival:
            log(f"Snakemake's default {name}={value} gives way to {rival} of the `slurm` section.")
        else:
            taken[name] = value
    used = {name: value for name, value in (taken | dict(forced)).items() if _is_for_slurm(name)}
    if used:
        log(f"From Snakemake's settings: {', '.join(f'{k}={v}' for k, v in used.items())}.")
    for name in sorted(forced.keys() - used.keys()):
        log(f"Warning: the resource {name} means nothing to SLURM, and no job asks for it.")
    for model, own in by_model.items():
        for name in taken:
            if _KEYS.get(name) in own and name != "mem_mb_per_cpu":
                log(f"For {model}, by_model keeps {_KEYS[name]}: {own[_KEYS[name]]}.")
    return _merged(section, taken, forced)


def _merged(
    section: Mapping[str, Any], taken: Mapping[str, Any], forced: Mapping[str, Any]
) -> dict[str, Any]:
    merged = overridden({**section, **_changes(taken)}, _changes(forced))
    added = _additions({**taken, **forced})
    for part in (merged, *merged["by_model"].values()):
        for key, lines in added.items():
            if lines and (part is merged or key in part):
                before = [part[key]] if isinstance(part.get(key), str) else part.get(key) or []
                # Of two options with one name, the later counts.
                last = key == "extra" and forced.keys() & {"slurm_extra", *_OPTIONS}
                part[key] = [*before, *lines] if last else [*lines, *before]
    return merged


def _is_for_slurm(name: str) -> bool:
    return name in (*_KEYS, *_OPTIONS, *_TASKS, *_OTHERS)


def _rival(name: str, value: Any, common: Mapping[str, Any]) -> str | None:
    """Return what the user wrote in the section against this default, if anything."""
    if name == "gres" and common.get("gpus") == 0 and is_gpu(str(value)):
        return "`gpus: 0`"
    key = _KEYS.get(name, "")
    if key not in common or (name == "mem_mb_per_cpu" and common[key] is None):
        return None
    own = common[key]
    return None if own in (Resources.model_fields[key].default, value) else f"`{key}: {own}`"


def _changes(resources: Mapping[str, Any]) -> dict[str, Any]:
    changes = {_KEYS[name]: value for name, value in resources.items() if name in _KEYS}
    if resources.get("mem_mb_per_cpu") or changes.get("memory_mb") == 0:
        changes["memory_mb"] = None
    return changes


def _additions(resources: Mapping[str, Any]) -> dict[str, list[str]]:
    named = {name: value for name, value in resources.items() if value}
    extra = [shlex.quote(f"--{_OPTIONS[k]}={v}") for k, v in named.items() if k in _OPTIONS]
    extra += [f"--{_TASKS[k]}={v}" for k, v in named.items() if k in _TASKS and v not in (-1, 1)]
    extra += ["--no-requeue"] if "no_requeue" in named else []
    if text := named.get("slurm_extra"):
        wrapped = text[0] == text[-1] and text[0] in "'\""  # Profiles quote it twice.
        extra.append(text[1:-1] if wrapped else text)
    setup = [named["precommand"]] if "precommand" in named else []
    if "tmpdir" in named:  # The node expands any variable in it.
        setup.append(f'export TMPDIR="{named["tmpdir"]}" && mkdir -p "$TMPDIR"')
    return {"extra": extra, "setup": setup}
