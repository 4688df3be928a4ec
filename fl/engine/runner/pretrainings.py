"""The pretrainings that this process has made, so that `fl.run` makes none twice."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from fl.files import atomic
from fl.settings import plugins, registry
from fl.store.fingerprint import Fingerprint, differences, lineage
from fl.store.folder import CellFolder
from fl.store.identity import Cell

_KEPT = 8
_made: dict[str, dict[str, bytes]] = {}
"""The latest ones' files by name, the result last."""


@contextmanager
def reusing(parent: Cell, folder: CellFolder) -> Iterator[None]:
    """Fill a pretraining's new folder from an earlier one, or remember what is made in it."""
    s, fingerprint = parent.settings, parent.fingerprint()
    if folder.path.exists() or _runs_live_code(fingerprint):
        yield
        return
    how = s.device, s.engine, s.threads, s.chunk, s.graph, s.kernels
    key = json.dumps([fingerprint, how], sort_keys=True)
    for name, content in _made.get(key, {}).items():
        with atomic(folder.path / name) as file:
            file.write(content)
    try:
        yield
    finally:
        result = folder.readable_result()
        if result and not differences(result["fingerprint"], fingerprint):
            files = (folder.weights, folder.rounds, folder.clients, folder.records, folder.result)
            _made.pop(key, None)
            _made[key] = {path.name: path.read_bytes() for path in files if path.exists()}
            if len(_made) > _KEPT:
                del _made[next(iter(_made))]


def _runs_live_code(fingerprint: Fingerprint) -> bool:
    """Code in a script or notebook may read variables, whose changes no fingerprint shows."""
    keys = (key.partition(":") for part in lineage(fingerprint) for key in part["methods"])
    entries = (registry.lookup(role, name) for role, _, name in keys if name)
    return any(entry.origin and not plugins.is_named(entry.origin) for entry in entries)
