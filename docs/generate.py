"""Write settings.md, methods.md and methods/ from the docstrings: python docs/generate.py"""

import re
from pathlib import Path

from fl.attacks.backdoor import Backdoor
from fl.attacks.base import Attack
from fl.settings import registry
from fl.settings.needs import NEEDS, in_words
from fl.settings.reference import Parameter, facts, is_stage, needs, parameters, summary, unverified
from fl.settings.resolve import resolve
from fl.settings.schema import Settings, affecting

NOTICE = "<!-- Written by docs/generate.py from the docstrings. Edit those, then: make docs -->"

SETTINGS = """\
# Settings

The names are the same in a study, on the command line and in Python.
`fl list settings` prints them.

```console
$ fl run clients=40 per_round=20 rounds=30 defense=fedgram defense.drop=0.2 --out cell
```

- A method is a name, or a mapping such as `{name: fedgram, drop: 0.2}`. `defense.drop` sets one
  parameter. [Methods](methods.md) lists them. [`server_optimizer` and `dp`](training.md) take
  parameters in the same way.
- Names ignore case and punctuation: `FedGraM`, `CIFAR-10` and `MinMax` all work.
- A share is `0.1` or `10%`. `1e-3` is a number.
- An unknown key, a key given twice, a key with no value, and `true` where a number belongs are
  errors. Write `null` for a setting that is off.
- `per_round` is lowered to `clients` if you leave it out. [Your own data](data.md) can imply
  `model`, `partition` and `clients`.
- A file is YAML 1.2 of at most 1 MiB, in UTF-8, UTF-16 or Windows-1252."""

METHODS = """\
# Methods

Each name below leads to the method's formula, parameters, source and departures from that source.
`fl list NAME` prints the same entry. [Extending](extending.md) shows how to add a method.
An *unverified* method has not [shown here](baselines.md) what it was published for."""

NOTATION = """\
A round has `n` clients, `m` of them attackers; `f` is the number that a defense assumes, and `K`
the number of classes. The global parameters are `w`, and client i's update is `uᵢ = wᵢ − w`.
`μ` and `σ` are the mean and the deviation, by coordinate, of the updates that an attack knows.
A parameter with no default in its table gets one from the cell, or must be given."""

FAMILIES = {
    "attack": {
        "poisoned training": "Attackers change their labels or their loss to cause wrong answers.",
        "crafted updates": "Attackers rewrite what they send, to lower the accuracy.",
        "backdoors": "Attackers make the model give chosen inputs a label that they choose.",
    },
    "defense": {
        "robust averages": "These replace the mean by an estimate that a few updates cannot drag.",
        "outlier filters": "These compare the updates, and drop some or lower their weight.",
        "model probes": "These run or train the model on the server's own inputs to judge clients.",
        "clipping and noise": "These bound what an update can do, and judge nobody.",
        "controls": "These are baselines against which to read a defense's numbers.",
        "stages": "These are steps to join into a defense of your own, as in `clip+median`.",
    },
}
"""An attack's family follows from its class. A defense's docstring ends in `Family: NAME.`"""
FAMILY_LINE = re.compile(r"\n\nFamily: (.+)\.$")

EDGES = """\
## Awkward rounds

Each entry says what its method does with ties and with too few updates. For all of them:

| round | outcome |
|---|---|
| An update or its statistics are not finite | It is dropped before the defense, and counted. |
| Too few updates are left for `f` | `f` is lowered, with a note in rounds.csv. |
| No update survives | The global model stays as it is, with a note. |
| A client drops out | The defense and the attack see only the others. |
| No attacker is sampled | Nobody attacks, and the defense runs as usual. |
| Every benign update, or the new global model, is not finite | The cell ends as `diverged`. |

## Memory

The table gives how far one round with 50 ResNet-18 updates (2.23 GB) raises the peak resident
memory, the updates included. Attacks ran against `fedavg`, and defenses with no attack.

| methods | peak, GB | times the updates |
|---|--:|--:|
| no attack, label flips, `uniformity` | 2.5 to 2.6 | 1.1 to 1.2 |
| the other attacks | 4.8 to 5.3 | 2.1 to 2.4 |
| defenses and stages, except `flame` | 2.5 to 4.9 | 1.1 to 2.2 |
| `flame` | 5.7 | 2.6 |

A stage that filters or changes rows holds its input and its output beside the round's updates, so a
chain with two such stages can reach about 3.1 times. An attack that queries the defense adds to
that: `adaptive` against `flame` took 6.6 GB.

Measured once with `python benchmarks/memory.py`, on an AMD EPYC CPU, with digits, float32 and one
local step of 2 examples. A GPU also holds the activations of the clients that it trains at once."""


def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = (" | ".join(text.replace("|", "\\|") for text in row) for row in (header, *rows))
    first, *rest = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def parameter_table(title: str, listed: list[Parameter]) -> str:
    rows = [(f"`{name}`", default and f"`{default}`", meaning) for name, default, meaning in listed]
    return table((title, "default", "meaning"), rows)


def preset_table() -> str:
    columns = {
        "`fedgram`": {},
        "`xmam`": {"preset": "xmam"},
        "`xmam` on `cifar10`, `cifar100`, `svhn`": {"preset": "xmam", "dataset": "cifar10"},
        "the same with `init_from`": {"preset": "xmam", "dataset": "cifar10", "init_from": {}},
    }
    resolved = [resolve(given).describe() for given in columns.values()]
    rows = []
    for key in Settings.model_fields:
        values = [
            cell[key]["name"] if key == "watch" and cell[key] else cell[key] for cell in resolved
        ]
        if key not in ("preset", "dataset", "init_from") and len(set(map(str, values))) > 1:
            words = ("null" if value is None else str(value).lower() for value in values)
            rows.append((f"`{key}`", *(f"`{word}`" for word in words)))
    return table(("setting", *columns), rows)


def settings_page() -> list[str]:
    listed = parameters(Settings)
    return [
        SETTINGS,
        "## The experiment",
        parameter_table("setting", [one for one in listed if one.name not in affecting("runtime")]),
        "## Where and how it runs",
        "These are no part of a cell's id.",
        parameter_table("setting", [one for one in listed if one.name in affecting("runtime")]),
        "## Presets",
        preset_table(),
        "Under `xmam`, `protocol: authors` also sets `partition: uneven`, and `watch` applies only "
        "to cells with no attack. Under `fedgram` it sets `client_buffers: own` and "
        "`update_vector: state_dict`, except on built-in models with no BatchNorm. "
        "What a protocol changes in a method is in that method's entry.",
    ]


def built_in(role: str) -> list[registry.Entry]:
    return [entry for entry in registry.entries(role) if not entry.plugin]


def family_of(entry: registry.Entry) -> str:
    method = entry.value
    if issubclass(method, Backdoor):
        return "backdoors"
    if issubclass(method, Attack):
        return "poisoned training" if method.rewrite is Attack.rewrite else "crafted updates"
    if is_stage(entry):
        return "stages"
    stated = FAMILY_LINE.search(entry.doc)
    if not stated or stated[1] not in FAMILIES["defense"]:
        names = ", ".join(FAMILIES["defense"])
        raise SystemExit(f"End the docstring of {entry.name} in 'Family: NAME.', one of: {names}.")
    return stated[1]


def members(role: str, family: str) -> list[registry.Entry]:
    return [entry for entry in built_in(role) if family_of(entry) == family]


def page_of(family: str) -> str:
    return f"methods/{family.replace(' ', '-')}.md"


def index_row(entry: registry.Entry, family: str) -> tuple[str, ...]:
    link = f"[`{entry.name}`]({page_of(family)}#{entry.name})"
    return (
        link + (" (unverified)" if unverified(entry) else ""),
        family,
        summary(entry),
        needs(entry),
    )


def index_page() -> list[str]:
    blocks = [METHODS]
    for role, families in FAMILIES.items():
        rows = [index_row(entry, family) for family in families for entry in members(role, family)]
        header = (role, "family", "what it does", *(["needs"] if role == "defense" else []))
        blocks += [f"## {role.capitalize()}s", table(header, [row[: len(header)] for row in rows])]
    blocks += [
        "A chain needs what its stages need. A defense that needs single updates cannot run under\n"
        "[`secure_groups`](training.md#secure-aggregation).",
        table(("need", "the defense needs"), [(in_words([need]), NEEDS[need]) for need in NEEDS]),
    ]
    blocks.append(EDGES)
    for title, role in (("Models", "model"), ("Data sets", "dataset")):
        rows = [(f"`{entry.name}`", summary(entry)) for entry in built_in(role)]
        blocks += [f"## {title}", table(("name", "description"), rows)]
    return blocks


def family_page(role: str, family: str) -> list[str]:
    entries = members(role, family)
    blocks = [
        f"# {role.capitalize()}s: {family}",
        f"{FAMILIES[role][family]}\n[Methods](../methods.md) lists every family.",
        ", ".join(f"[`{entry.name}`](#{entry.name})" for entry in entries),
        NOTATION,
    ]
    for entry in entries:
        blocks += [f"## {entry.name}", FAMILY_LINE.sub("", entry.doc), *facts(entry)]
        if aliases := vars(entry.value).get("aliases"):
            blocks.append(f"Also called {', '.join(f'`{alias}`' for alias in aliases)}.")
        if listed := parameters(entry.value):
            blocks.append(parameter_table("parameter", listed))
    return blocks


def pages() -> dict[str, str]:
    made = {"settings.md": settings_page(), "methods.md": index_page()}
    for role, families in FAMILIES.items():
        made |= {page_of(family): family_page(role, family) for family in families}
    return {name: "\n\n".join([NOTICE, *blocks]) + "\n" for name, blocks in made.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        path = Path(__file__).parent / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
