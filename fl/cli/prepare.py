"""`fl prepare`."""

from pathlib import Path

HIDDEN = True


def command(cell: Path) -> None:
    """Download what a frozen cell needs, and check that it can be read."""
    import json

    from fl import data
    from fl.settings.resolve import resolve
    from fl.store.identity import Cell

    thawed = Cell(resolve(json.loads(cell.read_bytes())))
    thawed.fetch()
    for name in thawed.data_sets.values():
        data.load(name, thawed.settings)
