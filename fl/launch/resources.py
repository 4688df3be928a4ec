"""What a training job asks of SLURM: the `slurm` section of config/config.yaml."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ConfigDict, NonNegativeInt, PositiveInt, field_validator, model_validator

from fl.errors import InputError
from fl.launch.logging import log
from fl.launch.slurm.extra import read_extra
from fl.settings import registry
from fl.settings.values import Strict, spelling, validated
from fl.store.records import Allocation


class Resources(Strict):
    """config/config.yaml explains each field."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gpus: NonNegativeInt = 1
    gpu_type: str | None = None
    gres: bool | str | None = None
    cpus: PositiveInt = 1
    memory_mb: PositiveInt | None = 8000
    max_memory_mb: PositiveInt = 64000
    minutes: PositiveInt = 240
    max_minutes: PositiveInt | None = None
    max_jobs: PositiveInt | None = None
    pack: PositiveInt = 1
    workers: PositiveInt = 1
    extra: list[str] = []
    setup: list[str] = []

    @field_validator("extra", "setup", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else [] if value is None else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.workers > self.pack:
            raise ValueError(
                f"workers ({self.workers}) is above pack ({self.pack}): a job cannot train more "
                "cells at once than it holds."
            )
        if self.gpu_type and any(self.gpu_type not in part.split(":") for part in self.gpu_gres):
            raise ValueError(
                f"gres ({self.gres}) is sent as it is, without gpu_type ({self.gpu_type}). Name "
                "the type in gres, or set `gres: true`."
            )
        if any(line.lstrip().startswith("#SBATCH") for line in self.setup):
            raise ValueError("SLURM would ignore #SBATCH in setup. Put the option in extra.")
        read_extra(self.extra)
        return self

    @property
    def gpu_request(self) -> str | None:
        """As `sbatch --gpus` takes it."""
        return ":".join(filter(None, (self.gpu_type, str(self.gpus)))) if self.gpus else None

    @property
    def listed_gres(self) -> list[str]:
        return self.gres.split(",") if self.gres and isinstance(self.gres, str) else []

    @property
    def gpu_gres(self) -> list[str]:
        return [part for part in self.listed_gres if is_gpu(part)]

    @property
    def allocation(self) -> Allocation:
        """The limits of a first job."""
        return Allocation(self.memory_mb or 0, self.minutes)


def is_gpu(gres: str) -> bool:
    """`shard` and `mps` are SLURM's parts of a GPU."""
    return gres.partition(":")[0] in ("gpu", "shard", "mps")


ResourceTable = dict[str | None, Resources]
"""The resources by model. None stands for every other model."""


def warn_of_unknown_models(section: Mapping[str, Any]) -> None:
    """This is no error, since the model may come from the plugin of another study."""
    for model in split_section(section)[1]:
        try:
            registry.lookup("model", str(model))
        except InputError as error:
            log(f"Warning: by_model: {error}")


def read_section(section: Mapping[str, Any]) -> ResourceTable:
    common, by_model = split_section(section)
    table: ResourceTable = {None: _resources(common)}
    for model, changes in by_model.items():
        if "max_jobs" in changes:
            raise InputError("max_jobs counts the jobs of all models. Move it out of by_model.")
        unasked = {} if table[None].memory_mb else {"memory_mb": None}
        table[spelling(str(model))] = _resources({**common, **changes, **unasked})
    return table


def split_section(section: Mapping[str, Any]) -> tuple[dict[str, Any], dict[Any, dict[str, Any]]]:
    """Split a section into what holds for every model, and the changes by model."""
    common = dict(section)
    by_model = common.pop("by_model", None) or {}
    if not isinstance(by_model, Mapping) or not all(
        isinstance(changes, Mapping) for changes in by_model.values()
    ):
        raise InputError("'by_model' maps models to resources, as in {vgg9: {minutes: 600}}.")
    return common, {model: dict(changes) for model, changes in by_model.items()}


def overridden(section: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the section with changes that hold for every model, whatever `by_model` says."""
    common, by_model = split_section(section)
    by_model = {
        model: {key: value for key, value in own.items() if key not in changes}
        for model, own in by_model.items()
    }
    return {**common, "by_model": by_model, **changes}


def _resources(values: Mapping[str, Any]) -> Resources:
    asked = validated(Resources, values, "resource")
    return asked.model_copy(
        update={"minutes": min(asked.minutes, asked.max_minutes or asked.minutes)}
    )
