"""From what a user wrote to complete, checked settings."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fl.errors import InputError
from fl.settings import hub, registry
from fl.settings.limits import check_limits
from fl.settings.method import Context, Method
from fl.settings.plugins import load_plugins
from fl.settings.presets import preset_defaults
from fl.settings.schema import Settings, affecting, is_inherited
from fl.settings.server import Privacy, ServerOptimizer
from fl.settings.values import Strict, respelled, spelling, validated

_METHODS = {"attack": "attack", "watch": "attack", "defense": "defense"}
_WHOLE = TypeAdapter(int)
_DEFAULT_METHODS = {"attack": "none", "defense": "fedavg"}
_GROUPS: dict[str, type[Strict]] = {"server_optimizer": ServerOptimizer, "dp": Privacy}
"""Settings that are no attack or defense, but have parameters."""


def resolve(given: Mapping[str, Any]) -> Settings:
    """Fill in the preset and the methods' defaults, and check everything that needs no data."""
    load_plugins(_plugin_paths(given))
    given = _canonical(_fold_dotted(given))
    values = preset_defaults(given) | given
    for one, other in (("local_steps", "local_epochs"), ("local_epochs", "local_steps")):
        if given.get(one) is not None and other not in given:
            values[other] = None
    if "per_round" not in given and (clients := _whole_number(values.get("clients"))):
        usual = values.get("per_round", Settings.model_fields["per_round"].default)
        values["per_round"] = max(1, min(usual, clients))
    if isinstance(values.get("init_from"), Mapping):
        inherited = {key: value for key, value in given.items() if is_inherited(key)}
        values["init_from"] = resolve({**inherited, "malicious": 0, **values["init_from"]})

    if str(given.get("optimizer", "sgd")) != "sgd" and "momentum" not in given:
        values.pop("momentum", None)
    if hub.is_prefixed(str(given.get("model"))) and "normalize" not in given:
        values.pop("normalize", None)
    if given.get("finetune", "lora") != "lora":  # So that a grid can vary finetune.
        values = {key: value for key, value in values.items() if key not in affecting("lora")}
    for key, schema in _GROUPS.items():
        if values.get(key) is not None:
            values[key] = validated(schema, _group(key, values[key]), f"{key} parameter")

    specs = {key: values.pop(key, _DEFAULT_METHODS.get(key)) for key in _METHODS}
    plain = validated(Settings, {**values, "attack": Method(), "defense": Method()}, "setting")
    check_limits(plain)
    last_attacked = min(plain.attack_stop or plain.rounds, plain.rounds)
    context = Context(
        n=plain.per_round,
        attackers=plain.round_attackers,
        most_attackers=0 if plain.protocol == "authors" else plain.most_attackers,
        preset=plain.preset,
        protocol=plain.protocol,
        dataset=plain.dataset,
        model=plain.model,
        knowledge=plain.knowledge,
        weighting=plain.weighting,
        partial_rounds=_partial_rounds(plain),
        text=plain.text_column is not None,
        finetune=plain.finetune,
        rounds=plain.rounds,
        attacked=_is_attack(specs["attack"]),
        attacked_rounds=range(plain.attack_start, last_attacked + 1, plain.attack_every),
    )
    contexts = {
        "attack": context,
        "watch": replace(context, watched=True),
        "defense": _in_groups(context, plain.secure_groups),
    }
    methods = {
        key: registry.build(_METHODS[key], spec, contexts[key])
        for key, spec in specs.items()
        if key != "watch" or spec is not None
    }
    if methods["attack"].name != "none" and "malicious" not in given and not plain.attacker_count:
        raise InputError(
            f"Nobody would attack: with so few clients, the default malicious={plain.malicious} "
            "rounds to no attacker. Raise malicious."
        )
    if plain.preset == "xmam" and methods["attack"].name == "none" and "watch" not in given:
        methods["watch"] = registry.build("attack", "trigger", contexts["watch"])
    return plain.model_copy(update=methods)


def _is_attack(spec: Any) -> bool:
    return registry.lookup("attack", registry.as_mapping("attack", spec)["name"]).name != "none"


def _in_groups(context: Context, size: int | None) -> Context:
    """Count as a defense does under `secure_groups`. Each attacker may spoil a group of its own."""
    if size is None:
        return context
    groups = context.n // size
    return replace(
        context,
        n=groups,
        attackers=min(context.attackers, groups),
        most_attackers=min(context.most_attackers, groups),
        n_setting="per_round, or smaller secure_groups, since each group is one update",
        grouped=True,
    )


def _whole_number(value: Any) -> int | None:
    """Read a number as the schema will, such as "20" or 20.0. The schema reports any other."""
    try:
        return _WHOLE.validate_python(value)
    except ValidationError:
        return None


def _partial_rounds(s: Settings) -> str | None:
    if s.per_round < s.clients:
        return f"per_round to {s.clients}, the number of clients"
    return "client_dropout to 0" if s.client_dropout else None


def _plugin_paths(given: Mapping[str, Any]) -> list[Path]:
    named = given.get("plugins", ())
    paths = named if isinstance(named, list | tuple) else [named]
    if not all(isinstance(path, str | Path) for path in paths):
        raise InputError(f"The setting 'plugins' cannot be {named!r}: give paths of Python files.")
    return [Path(path).expanduser() for path in paths]


def _fold_dotted(given: Mapping[str, Any]) -> dict[str, Any]:
    """Move `defense.drop` into the mapping of `defense`."""
    values = {key: value for key, value in given.items() if "." not in str(key)}
    for key in (key for key in given if key not in values):
        owner, parameter = str(key).split(".", 1)
        if owner in _METHODS:
            spec = values.get(owner, _DEFAULT_METHODS.get(owner))
            values[owner] = {**registry.as_mapping(_METHODS[owner], spec), parameter: given[key]}
        elif owner in _GROUPS:
            values[owner] = {**_group(owner, values.get(owner) or {}), parameter: given[key]}
        elif owner == "init_from" and not isinstance(values.get(owner), str | Path):
            values[owner] = {**(values.get(owner) or {}), parameter: given[key]}
        else:
            raise InputError(
                f"Unknown setting '{key}'. Only attack, defense, watch, server_optimizer, dp and "
                "a pretraining's init_from take parameters after a dot."
            )
    return values


def _group(key: str, spec: Any) -> Mapping[str, Any]:
    if key == "server_optimizer" and isinstance(spec, str):
        return {"name": spec}
    if not isinstance(spec, Mapping):
        form = "{clip: 1, noise: 1}" if key == "dp" else "adam, or {name: adam, tau: 0.01}"
        raise InputError(f"The setting '{key}' cannot be {spec!r}: write it as {form}.")
    return spec


def _canonical(given: dict[str, Any]) -> dict[str, Any]:
    """Names in their one spelling."""
    values = respelled(Settings, given)
    if spelling(str(values.get("precision"))) == "auto":  # It means the default.
        del values["precision"]
    if str(values.get("secure_groups")) in ("1", "1.0"):  # Groups of one hide nothing.
        values["secure_groups"] = None
    if isinstance(values.get("device"), str):
        values["device"] = values["device"].strip().lower()
    if isinstance(values.get("dataset"), Path) and "/" not in str(values["dataset"]):
        values["dataset"] = f"./{values['dataset']}"
    for key in ("dataset", "data_dir", "init_from"):
        if isinstance(values.get(key), str | Path):
            # Path.expanduser would drop the ./ that tells a folder from a name.
            values[key] = os.path.expanduser(values[key])  # noqa: PTH111
    for key in ("label_column", "client_column", "text_column"):
        if type(values.get(key)) is int:
            values[key] = str(values[key])
    for key in ("ignore_columns", "accept_columns", "lora_targets"):
        if isinstance(named := values.get(key), str | int | list | tuple):
            listed = named if isinstance(named, list | tuple) else [named]
            values[key] = sorted(set(map(str, listed)))
    if isinstance(values.get("record"), str):
        values["record"] = [values["record"]]
    values["plugins"] = _plugin_paths(values)
    if str(values.get("beta")).lower() == "iid":
        del values["beta"]
        values["partition"] = "iid"
    if isinstance(values.get("model"), str):
        values["model"] = registry.lookup("model", values["model"]).name
    dataset = values.get("dataset")
    if isinstance(dataset, str) and hub.is_prefixed(dataset):
        values["dataset"] = hub.canonical(dataset)
    elif isinstance(dataset, str) and not is_path(dataset):
        values["dataset"] = registry.lookup("dataset", dataset).name
    return values


def is_path(dataset: str) -> bool:
    """Whether `dataset` is the user's own file or folder rather than a registered name."""
    if registry.find("dataset", dataset) or hub.is_prefixed(dataset):
        return False
    return "/" in dataset or bool(Path(dataset).suffix) or Path(dataset).exists()
