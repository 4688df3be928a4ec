"""Adding an archive's cells to a results folder. No result there is lost, and no code runs."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from fl.errors import InputError
from fl.files import read_if_present, write_changed
from fl.publishing.archive import listed
from fl.publishing.contents import Contents, without_origin
from fl.report.build import write_scoreboard, write_study
from fl.store import lease
from fl.store.folder import CellFolder, cell_folder
from fl.store.locations import is_outside, project_of
from fl.store.records import FromLaterRelease
from fl.store.status import result_status
from fl.studies.bundles import unpack
from fl.studies.cost import counted
from fl.studies.manifest import current_manifest, manifest_text
from fl.studies.recorded import FILE, entries_of, read_recorded, study_names
from fl.studies.status import is_current

_OUTCOMES = {
    "added": "Added {}.",
    "replaced": "Replaced {}, stale or damaged here. The old files are in cells/<id>/replaced-N/:",
    "equal": "Already here with the same result: {}.",
    "other": "Kept your own, different result for {}. The bundle's stays in its file:",
    "busy": "Left out {} that another process is training here:",
    "stale": "Left out {} made with other versions of the methods than the installed ones:",
}


def merge(contents: Contents, results: Path) -> Iterator[str]:
    """Add the cells, rebuild the reports that show them, and yield lines for the user."""
    outcomes = defaultdict(list)
    for id in contents.cells:
        outcomes[_take(contents, id, cell_folder(results, id))].append(id)
    for outcome, text in _OUTCOMES.items():
        if ids := outcomes.get(outcome):
            heading = text.format(counted(len(ids)))
            yield listed(heading, ids) if text.endswith(":") else heading
    if outcomes.keys() == {"stale"}:
        raise InputError("No cell of the bundle is current here, so nothing was merged.")
    new, name = {*outcomes["added"], *outcomes["replaced"]}, contents.manifest["name"]
    recorded = name not in study_names(results) and _record_study(contents, results)
    if name not in study_names(results):
        yield f"{name} shows a plugin's metric, so run its own file here to get its tables."
    in_no_study = set(new)
    for study in study_names(results):
        try:
            held = {entry["id"] for entry in entries_of(read_recorded(results, study))}
            in_no_study -= held
            if held & new or (recorded and study == name):
                write_study(results, current_manifest(results, study))
                yield f"Wrote {results / study}"
        except InputError as error:
            yield f"Warning: the report of {study} was not rebuilt. {error}"
    if in_no_study:
        yield f"No study here lists {len(in_no_study):,} of the new cells. `fl.load` reads them."
    write_scoreboard(results)
    if (scoreboard := results / "scoreboard.md").exists():
        yield f"Wrote {scoreboard}"


def _take(contents: Contents, id: str, folder: CellFolder) -> str:
    """Write the archive's cell into the folder if that loses nothing. Return the outcome."""
    if not is_current(contents.results, id):
        return "stale"
    if kept := _reason_to_keep(contents, folder):
        return kept
    try:
        with lease.hold(folder):
            if kept := _reason_to_keep(contents, folder):  # It may have finished meanwhile.
                return kept
            had_result = folder.has(folder.result)
            if had_result or folder.weights.exists():
                _set_aside(folder)
            unpack(contents.cells[id], folder)
            folder.attempt.unlink(missing_ok=True)
    except lease.CellBusy:
        return "busy"
    return "replaced" if had_result else "added"


def _reason_to_keep(contents: Contents, folder: CellFolder) -> str | None:
    id = folder.path.name
    try:
        status = result_status(folder)
    except FromLaterRelease:
        return "other"
    if not status or not status.result or not is_current(folder.path.parents[1], id):
        return None
    ours, theirs = status.result, contents.result(id)
    same = all(ours.get(key) == theirs.get(key) for key in ("weights_sha256", "status"))
    shared = ours["metrics"].keys() & theirs["metrics"].keys()
    same = same and all(ours["metrics"][key] == theirs["metrics"][key] for key in shared)
    return "equal" if same else "other"


def _set_aside(folder: CellFolder) -> None:
    """Move the files of an earlier result, also from a bundle, into a new subfolder."""
    aside = next(path for n in count(1) if not (path := folder.path / f"replaced-{n}").exists())
    aside.mkdir()
    arrays = folder.clients, folder.records, folder.answers
    paths = [folder.result, folder.rounds, folder.provenance, *arrays]
    old = {path.name: content for path in paths if (content := folder.read(path)) is not None}
    unpack(old, CellFolder(aside))
    for path in paths:
        path.unlink(missing_ok=True)
    if folder.weights.exists():
        folder.weights.replace(aside / folder.weights.name)


def _record_study(contents: Contents, results: Path) -> bool:
    """Write the study's study.json, and return whether its report can be built here.

    It stays linked to the study's file only if the project has that very file already. Otherwise
    an archive could choose the plugins that `fl report` loads.
    """
    archive, name = contents.archive, contents.manifest["name"]
    origin = read_recorded(contents.results, name).get("origin", {})
    place, manifest = origin.get("file"), without_origin(contents.manifest)
    sources, project = archive.index["sources"], project_of(results)
    code = [at for at in origin.get("paths", {}).values() if at in sources]
    linked = place in sources and all(
        sources[at] == at
        and not is_outside(at)
        and read_if_present(project / at) == archive.files[at]
        for at in (place, *code)
    )
    if linked:
        paths = {key: at for key, at in origin["paths"].items() if at in code}
        manifest |= {"source": f"../{place}", "origin": origin | {"paths": paths}}
    elif any(metric["values"] for metric in archive.index["metrics"].values()):
        return False
    write_changed({results / name / FILE: manifest_text(manifest)})
    return True
