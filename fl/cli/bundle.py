"""`fl bundle`."""

from pathlib import Path

from fl.cli._options import Results, Studies, each_manifest


def command(studies: Studies = None, results: Results = Path("results")) -> None:
    """Pack the finished cells of each study into one file, for git: results/STUDY/cells.tar.xz."""
    from fl.errors import InputError
    from fl.report.build import drawn_arrays
    from fl.studies.bundles import write_bundle

    faults: list[str] = []
    for manifest in each_manifest(results, studies, faults):
        for path in write_bundle(results, manifest, drawn_arrays(results, manifest)):
            print(f"Wrote {path}")
    if faults:
        raise InputError("\n".join(faults))
