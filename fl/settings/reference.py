"""What `fl list` and the reference pages say, all of it from docstrings and defaults."""

import json
from typing import Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from fl.errors import InputError, unknown
from fl.settings import registry
from fl.settings.method import Context, Method
from fl.settings.needs import declared_by, in_words, needs_of
from fl.settings.ranges import Range, ranges_of
from fl.settings.schema import Settings
from fl.settings.server import ServerOptimizer
from fl.settings.values import Strict, spelling

_HEADINGS = {"attack": "Attacks", "defense": "Defenses", "model": "Models", "dataset": "Data sets"}
_USUAL_ROUND = Context(n=50)


class Parameter(NamedTuple):
    name: str
    default: str
    """As one would write it in YAML; empty if there is none."""
    meaning: str


def parameters(schema: type[Strict]) -> list[Parameter]:
    return [
        Parameter(name, _default(field), _meaning(field))
        for name, field in schema.model_fields.items()
    ]


def summary(entry: registry.Entry) -> str:
    return " ".join(entry.doc.split("\n\n")[0].split())


def is_stage(entry: registry.Entry) -> bool:
    """Whether it only works as a part of a chain."""
    return getattr(entry.value, "kind", None) in ("filter", "map")


def needs(entry: registry.Entry) -> str:
    """What a defense needs with its default parameters, in words. Other entries need nothing."""
    if getattr(entry.value, "role", None) != "defense":
        return ""
    try:
        return in_words(needs_of(entry.value.build_stage({}, _USUAL_ROUND)))
    except InputError:  # It has no meaning without parameters, so its stages are unknown.
        return in_words(declared_by(entry.value))


def unverified(entry: registry.Entry) -> str | None:
    """What an attack or a defense has failed to show, if anything."""
    return getattr(entry.value, "unverified", None)


def tuned(entry: registry.Entry) -> str:
    """The ranges from which tuning draws a defense's parameters, in words."""
    if getattr(entry.value, "role", None) != "defense" or entry.name == "chain":
        return ""
    listed = []
    for name, values in ranges_of(entry.value).items():
        if isinstance(values, Range):
            unit = " times its default" if values.relative else ""
            scale = ", on a log scale" if values.log else ""
            listed.append(f"`{name}` from {values.low:g} to {values.high:g}{unit}{scale}")
        else:
            listed.append(f"`{name}` among {values}")
    if listed or is_stage(entry):
        return "; ".join(listed)
    return "only the clients' `lr` and `worker_momentum`, which are drawn for every defense"


def facts(entry: registry.Entry) -> list[str]:
    """The paragraphs that follow a method's docstring."""
    found = {
        "Needs": needs(entry) and f"{needs(entry)}.",
        "Tuning draws": tuned(entry) and f"{tuned(entry)}.",
        "Unverified": unverified(entry),
    }
    return [f"{label}: {text}" for label, text in found.items() if text]


def listing(name: str | None) -> str:
    """Everything, one role, the settings, or one name in full."""
    if name is None:
        return "\n\n".join(map(_role_listing, registry.ROLES))
    if spelling(name) == "settings":
        return _parameter_listing(Settings)
    for role in registry.ROLES:
        if spelling(name) in (role, f"{role}s"):
            return _role_listing(role)
    everything = [(role, entry) for role in registry.ROLES for entry in registry.entries(role)]
    found = [
        _described(role, entry)
        for role, entry in everything
        if spelling(name) in map(spelling, (entry.name, *getattr(entry.value, "aliases", ())))
    ]
    if found:
        return "\n\n".join(found)
    groups = ["settings", *(f"{role}s" for role in registry.ROLES)]
    raise unknown("name", name, groups + [entry.name for _, entry in everything])


def _meaning(field: FieldInfo) -> str:
    """The docstring, and the words that the field takes if it leaves some out."""
    text = " ".join((field.description or "").split())
    several = get_origin(field.annotation) is tuple
    kind = get_args(field.annotation)[0] if several else field.annotation
    choices = [f"`{word}`" for word in get_args(kind)] if get_origin(kind) is Literal else []
    if all(choice in text for choice in choices):
        return text
    return f"{text} {'Any' if several else 'One'} of {', '.join(choices)}.".lstrip()


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return ""
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Method | ServerOptimizer):
        return value.name
    text = json.dumps(value, default=str).strip('"')
    return text if len(text) <= 40 else f"{len(value)} values"


def _role_listing(role: str) -> str:
    entries = sorted(registry.entries(role), key=is_stage)
    width = max(len(entry.name) for entry in entries)
    lines = [_HEADINGS[role]]
    for entry in entries:
        tags = "[stage] " if is_stage(entry) else ""
        tags += f"[plugin {entry.plugin}] " if entry.plugin else ""
        tags += "[unverified] " if unverified(entry) else ""
        needed = f" [needs {words}]" if (words := needs(entry)) else ""
        lines.append(f"  {entry.name:{width}}  {tags}{summary(entry)}{needed}".rstrip())
    if role == "model":
        lines.append("  Any torchvision classifier works too, such as mobilenet_v2.")
    return "\n".join(lines)


def _parameter_listing(schema: type[Strict]) -> str:
    return "\n".join(
        f"  {name}{f' = {default}' if default else ''}\n      {meaning}".rstrip()
        for name, default, meaning in parameters(schema)
    )


def _described(role: str, entry: registry.Entry) -> str:
    parts = [f"{entry.name} ({role}{f', plugin {entry.plugin}' if entry.plugin else ''})"]
    parts += [entry.doc, *facts(entry)]
    if isinstance(entry.value, type) and issubclass(entry.value, Method):
        parts.append(_parameter_listing(entry.value))
    return "\n\n".join(filter(None, parts))
