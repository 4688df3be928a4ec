"""`fl bundle`."""

from pathlib import Path
from typing import Annotated

import typer

from fl.cli._options import Results, Studies, each_manifest

EXAMPLE = "fl bundle starter --out starter.tar.xz"


def command(
    studies: Studies = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one study to this .tar.xz file.")
    ] = None,
    results: Results = Path("results"),
) -> None:
    """Pack a study into one file, to hand in or to commit.

    With --out, the file holds the study's results, tables, plugins, the versions of the installed
    packages, and checksums. `fl verify` checks it.

    Without --out, each study's finished cells go to results/STUDY/cells.tar.xz, for git.
    """
    from fl.errors import InputError
    from fl.publishing.pack import pack
    from fl.report.build import drawn_arrays
    from fl.studies.bundles import write_bundle

    if out and len(studies or ()) != 1:
        raise InputError(f"--out takes exactly one study, as in `{EXAMPLE}`.")
    faults: list[str] = []
    for manifest in each_manifest(results, studies, faults):
        if out:
            print(*pack(results, manifest, out), sep="\n")
            continue
        for path in write_bundle(results, manifest, drawn_arrays(results, manifest)):
            print(f"Wrote {path}")
    if faults:
        raise InputError("\n".join(faults))
