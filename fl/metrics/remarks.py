"""Remarks that follow from a cell's settings.

A remark is one line that tells the user what to look at before trusting the cell's numbers.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fl.attacks.backdoor import SCALED
from fl.defenses.base import Trait
from fl.settings import registry
from fl.settings.values import floor_share, round_share


def on_settings(s: Mapping[str, Any]) -> list[str]:
    """The remarks that follow from a cell's stored settings alone."""
    return [*_on_attack(s), *_on_training(s), *_on_late_defenses(s)]


def attack_is_declared(s: Mapping[str, Any]) -> bool:
    """Whether the settings give some attacker a round to attack in."""
    return s["attack"]["name"] != "none" and s["malicious"] > 0 and not _why_no_attack(s)


def attack_reads_updates(s: Mapping[str, Any]) -> bool:
    """Whether the attack may read others' updates. A plugin that is not loaded is assumed to."""
    entry = registry.find("attack", s["attack"]["name"])
    return attack_is_declared(s) and (entry is None or entry.value.reads_updates())


def _why_no_attack(s: Mapping[str, Any]) -> str | None:
    among = s["per_round" if s["attackers"] == "count" else "clients"]
    if not round_share(s["malicious"], among):
        return f"malicious={s['malicious']} of {among} clients rounds to no attacker"
    if s["attack_start"] > s["rounds"]:
        return f"attack_start={s['attack_start']} is after the last round"
    return None


def stages_of(s: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return s["defense"]["stages"] if s["defense"]["name"] == "chain" else [s["defense"]]


def _has_trait(stage: Mapping[str, Any], trait: Trait) -> bool:
    """Whether the stage's own class declares the trait. A plugin that is not loaded has none."""
    entry = registry.find("defense", stage["name"])
    return entry is not None and trait in vars(entry.value).get("traits", ())


def _on_attack(s: Mapping[str, Any]) -> Iterator[str]:
    if s["attack"]["name"] == "none" or not s["malicious"]:
        return
    if reason := _why_no_attack(s):
        yield f"Nobody attacked: {reason}."


def on_tolerance(s: Mapping[str, Any], attackers: Sequence[int]) -> Iterator[str]:
    """Yield a remark if some rounds had more attackers than the defense's `drop` and `f` allow.

    Under `secure_groups`, `attackers` counts the groups that held an attacker.
    """
    allowed, named, size = 0, [], s.get("secure_groups") or 1
    what = "attackers" if size == 1 else "groups with an attacker"
    for stage in stages_of(s):
        drops_share = _has_trait(stage, "drops_share")
        if drops_share:
            allowed += floor_share(stage["drop"], s["per_round"] // size - allowed)
            named.append(f"drop={stage['drop']:.3g}")
        if type(stage.get("f")) is int:
            allowed += stage["f"]
            named.append(f"f={stage['f']}")
            break
        if stage["name"].endswith("_filter") and not drops_share:
            return  # The number of attackers that this filter passes on is not known.
    if named and (over := sum(count > allowed for count in attackers)):
        yield (
            f"The defense allows for {allowed} {what} ({', '.join(named)}), and {over} of "
            f"{len(attackers)} rounds held more."
        )


def _on_training(s: Mapping[str, Any]) -> Iterator[str]:
    stages = stages_of(s)
    if s["precision"] == "bf16" and any(_has_trait(stage, "coordinate_wise") for stage in stages):
        yield (
            "A median or a trimmed mean by coordinate can lose accuracy in bf16. Compare it with "
            "precision: fp32."
        )
    if s["momentum"] and s["local_steps"] == 1:
        yield (
            "momentum has no effect with one local step, since it starts from zero in every "
            "round. For momentum that lasts across rounds, set worker_momentum."
        )
    if s.get("proximal") and s["local_steps"] == 1:
        yield "proximal has no effect with one local step, which starts at the global model."
    optimizer = s.get("server_optimizer", {"name": "sgd"})["name"]
    if optimizer != "sgd" and s["attack"].get("mode") in SCALED:
        yield f"Model replacement is scaled for a plain server step, and this one is {optimizer}."
    bounds_model = any(_has_trait(stage, "bounds_model") for stage in stages)
    if bounds_model and (optimizer != "sgd" or s["server_lr"] != 1):
        yield "CRFL's bound holds for the global model only under server_optimizer sgd at rate 1."


def _on_late_defenses(s: Mapping[str, Any]) -> Iterator[str]:
    for stage in stages_of(s):
        if _has_trait(stage, "starts_late"):
            first = stage["start"] + stage.get("window", 0)
            if first > s["rounds"]:
                yield f"{stage['name']} rejects nobody before round {first}, after the last round."
