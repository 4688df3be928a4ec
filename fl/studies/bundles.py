"""Choosing what goes into a study's bundle. fl/store/bundle.py reads and writes the file."""

import csv
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fl.files import atomic
from fl.store import bundle
from fl.store.folder import CellFolder, cell_folder
from fl.store.status import FINISHED, result_status
from fl.studies.recorded import entries_of


def write_bundle(
    results: Path, manifest: Mapping[str, Any], arrays: Collection[Path]
) -> Iterator[Path]:
    """Bundle the study's cells that have a whole result, with these of their .npz files.

    Other bundles get the new version of any cell that they share with it, so that all agree.
    Yield the path of each bundle that was written.
    """
    path = results / manifest["name"] / bundle.FILE
    before = bundle.read(path) if path.exists() else {}
    cells = finished_cells(results, manifest, arrays, before)
    for id in before.keys() - cells.keys():  # The study has dropped it, but nothing is lost.
        if not (folder := cell_folder(results, id)).result.exists():
            unpack(before[id], folder)
    bundle.write(path, cells)
    yield path

    for other in sorted(set(results.glob(f"*/{bundle.FILE}")) - {path}):
        if shared := cells.keys() & bundle.ids_in(other):
            theirs = bundle.read(other)
            newer = [id for id in shared if theirs[id]["result.json"] != cells[id]["result.json"]]
            if newer:
                renewed = {id: _files(cell_folder(results, id), theirs[id]) for id in newer}
                bundle.write(other, theirs | renewed)
                yield other


def finished_cells(
    results: Path,
    manifest: Mapping[str, Any],
    arrays: Collection[Path],
    before: bundle.Cells | None = None,
) -> bundle.Cells:
    """Read the study's cells that have a whole result, with `arrays` and the files of `before`."""
    ids = {entry["id"] for entry in entries_of(manifest)}
    ids |= _searched(results / manifest["name"] / "runs.csv")
    cells, wanted = {}, set(arrays)
    for folder in (cell_folder(results, id) for id in sorted(ids)):
        if (status := result_status(folder)) and status.state in FINISHED:
            drawn = {folder.clients, folder.records, folder.answers} & wanted
            names = {file.name for file in drawn} | set((before or {}).get(folder.path.name, ()))
            cells[folder.path.name] = _files(folder, names)
    return cells


def unpack(files: Mapping[str, bytes], folder: CellFolder) -> None:
    """Write a bundled cell into a folder. Its result comes last, which marks it as finished."""
    arrays = (folder.clients, folder.records, folder.answers)
    for path in (folder.rounds, folder.provenance, *arrays, folder.result):
        if path.name in files:
            with atomic(path) as file:
                file.write(files[path.name])


def _files(folder: CellFolder, more: Iterable[str]) -> dict[str, bytes]:
    paths = {
        folder.result,
        folder.rounds,
        folder.provenance,
        *(folder.path / name for name in more),
    }
    return {path.name: content for path in paths if (content := folder.read(path)) is not None}


def _searched(runs: Path) -> set[str]:
    """Return the ids of all the cells that an audit tried, most of which its study leaves out."""
    lines = runs.read_text(encoding="utf-8").splitlines() if runs.exists() else []
    return {row["cell"] for row in csv.DictReader(lines)}
