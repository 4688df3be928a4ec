"""Pin the reference cells that are new or have a new version: python -m tests.reference.pinning

A cell whose versions are unchanged is left alone, so this cannot hide a change in its numbers.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import fl
from fl.models.building import build_network
from fl.settings.reading import read_yaml
from fl.store.folder import CellFolder
from fl.store.identity import Cell

PINNED = Path(__file__).with_name("pinned.json")
_DECLARED = read_yaml(PINNED.with_name("cells.yaml"))
CELLS = {name: _DECLARED["common"] | own for name, own in _DECLARED["cells"].items()}


def versions(name):
    return Cell.of(CELLS[name]).fingerprint()["methods"]


def distances_moved(final, settings):
    """Of the parameters and of the running statistics. They tell far more than an early loss."""
    first = build_network(settings["model"], (1, 8, 8), 10, settings["seed"]).module.state_dict()
    squares = {"parameters": 0.0, "statistics": 0.0}
    for name in (name for name in first if first[name].is_floating_point()):
        kind = "statistics" if "running" in name else "parameters"
        squares[kind] += float((final[name] - first[name]).square().sum())
    return [round(total**0.5, 7) for total in squares.values()]


def measure(name):
    with TemporaryDirectory() as out:
        result = fl.run(**CELLS[name], out=out)
        clients = CellFolder(Path(out)).read_clients()
        final = torch.load(Path(out, "weights.pt"), weights_only=True)
    return {
        "id": Cell.of(CELLS[name]).id,
        "versions": versions(name),
        **{key: clients[key].astype(int).tolist() for key in ("client", "malicious", "kept")},
        "weight": clients["weight"].astype(float).round(5).tolist(),
        "moved": distances_moved(final, result.settings),
        "loss": result.rounds["loss"].round(7).tolist(),
        "accuracy": result.rounds["accuracy"].round(5).tolist(),
    }


if __name__ == "__main__":
    old = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    lines = []
    for name in CELLS:
        current = name in old and old[name]["versions"] == versions(name)
        lines.append(f'"{name}": {json.dumps(old[name] if current else measure(name))}')
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
