"""`fl report`."""

from pathlib import Path
from typing import Annotated

import typer

from fl.cli._options import Results, Studies, each_manifest

EXAMPLE = "fl report starter"


def command(
    studies: Studies = None,
    results: Results = Path("results"),
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Leave the figures and report.html as they are.")
    ] = False,
    drawn: Annotated[
        bool,
        typer.Option("--drawn", help="Build nothing, and list the .npz files that figures draw."),
    ] = False,
) -> None:
    """Rebuild summaries, tables, figures and pages from the results alone.

    Given one study, print its tables.
    """
    from fl.benchmark.tables import Leaderboard, folders_in
    from fl.errors import InputError
    from fl.report.build import drawn_arrays, write_study
    from fl.studies.recorded import study_names

    known, boards = study_names(results), folders_in(results)
    if not known and not boards:
        raise InputError(f"{results} holds no study. Run one first, or name a folder in --results.")
    for name, folder in boards.items():
        if not drawn and name in (studies or boards):
            Leaderboard.read(folder).write(folder)
            print(f"Wrote {folder}")
    faults: list[str] = []
    names = [name for name in studies or known if name in known or name not in boards]
    manifests = each_manifest(results, names, faults) if names else ()
    if drawn:
        for path in sorted({path for one in manifests for path in drawn_arrays(results, one)}):
            if path.exists():  # Otherwise it lies in a bundle.
                print(path)
    else:
        for manifest in manifests:
            tables = write_study(results, manifest, figures=not tables_only)
            if len(studies or ()) == 1:
                print(tables)
            print(f"Wrote {results / manifest['name']}")
    if faults:
        raise InputError("\n".join(faults))
