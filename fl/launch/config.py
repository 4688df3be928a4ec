"""What a `snakemake` command asks for: config/config.yaml with `--config` on top."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fl.errors import InputError, unknown
from fl.launch.resources import overridden
from fl.settings.reading import parse_assignments, read_yaml
from fl.settings.schema import Settings
from fl.settings.values import Strict, validated

CONFIG = Path("config/config.yaml")
_TEXT = ("setup", "extra", "constraint")


class WorkflowConfig(Strict):
    studies: list[str] = []
    study: str | list[str] | None = None
    results_dir: Path = Path("results")
    seeds: Any = None
    set: dict[str, Any] = {}
    """Overrides of the studies' settings and axes."""
    only: dict[str, Any] = {}
    rerun_stale: bool = False
    slurm: dict[str, Any] = {}
    local: dict[str, Any] = {}

    @property
    def chosen(self) -> list[str]:
        """The studies of the default target."""
        return [self.study] if isinstance(self.study, str) else self.study or self.studies

    def study_files(self, target: str, shipped: Mapping[str, str]) -> list[Path]:
        """Return the files that a target stands for. `shipped` holds config/studies by name."""
        names = self.chosen if target == "all" else [target]
        if not names:
            raise InputError(f"No study was named, and {CONFIG} lists none.")
        for name in names:
            if name not in shipped and not Path(name).suffix and not Path(name).is_file():
                raise unknown("study", name, shipped)
        return list(dict.fromkeys(Path(shipped.get(name, name)) for name in names))


def read_workflow_config(config: Mapping[str, Any]) -> WorkflowConfig:
    """Check Snakemake's config. A key that is a setting, such as `rounds`, goes into `set`."""
    own: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    for key, value in config.items():
        if key not in WorkflowConfig.model_fields and key not in Settings.model_fields:
            raise unknown("config key", key, [*WorkflowConfig.model_fields, *Settings.model_fields])
        if value is not None:
            (own if key in WorkflowConfig.model_fields else overrides)[key] = value
    if "seeds" in own:
        overrides["seed"] = seed_list(own["seeds"])
    own["results_dir"] = Path(str(own.get("results_dir", "results"))).expanduser()
    own["set"] = typed(overrides) | _assignments(own.get("set", {}))
    own["only"] = _assignments(own.get("only", {}))
    own["slurm"] = _typed_section(own.get("slurm", {}))
    return validated(WorkflowConfig, own, "config key")


def read_config() -> dict[str, Any]:
    return read_yaml(CONFIG) if CONFIG.exists() else {}


def slurm_section(changes: bool | Mapping[str, Any]) -> dict[str, Any]:
    """The `slurm` section of the project in the working folder, with a caller's changes."""
    section = read_config().get("slurm") or {}
    return overridden(section, changes if isinstance(changes, Mapping) else {})


def seed_list(seeds: Any) -> list[Any]:
    """Read seeds that are written as `3`, `0,1,2` or `[0, 1, 2]`."""
    return typed(seeds if isinstance(seeds, list) else str(seeds).split(","))


def typed(value: Any) -> Any:
    """Read the numbers and nulls inside `--config key={...}`, which Snakemake leaves as text."""
    if isinstance(value, Mapping):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, str) and value.strip():
        return parse_assignments([f"value={value}"])["value"]
    return value


def _typed_section(section: Any) -> Any:
    """Shell lines, sbatch options and node features stay the text that they are."""
    if not isinstance(section, Mapping):
        return typed(section)
    return {
        key: value if key in _TEXT and value not in ("null", "None") else _typed_section(value)
        for key, value in section.items()
    }


def _assignments(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return typed(value)
    try:
        words = value if isinstance(value, list) else shlex.split(str(value))
    except ValueError as error:
        raise InputError(f"Cannot read '{value}': {error}.") from None
    return parse_assignments(words)
