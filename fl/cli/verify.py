"""`fl verify`."""

from pathlib import Path
from typing import Annotated

import typer

from fl.cli._options import BundleFile, plain_text

EXAMPLE = "fl verify starter.tar.xz\nfl verify starter.tar.xz --retrain 3 device=cpu"


def command(
    file: BundleFile,
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="For retraining: device, data_dir and such."),
    ] = None,
    retrain: Annotated[
        int, typer.Option(min=0, metavar="N", help="Train N cells again, drawn at random.")
    ] = 0,
    cell: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Train this cell again. May be repeated.")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(help="The difference in a metric, as a fraction, that still agrees.")
    ] = 0.02,
    run_plugins: Annotated[
        bool,
        typer.Option("--run-plugins", help="Let retraining run the bundle's code. Read it first."),
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also unpack it into this new folder.")
    ] = None,
) -> None:
    """Check a bundle's checksums, and rebuild its tables from its cells.

    None of the bundle's code runs, unless you give --run-plugins. It fails if any check does.
    """
    from fl.errors import InputError
    from fl.publishing import retrain as retraining
    from fl.publishing.archive import read_archive, sha256
    from fl.publishing.contents import opened
    from fl.publishing.verify import check_tables
    from fl.settings.reading import parse_assignments
    from fl.studies.cost import counted

    retraining.check_changes(changes := parse_assignments(settings or ()))
    if not 0 <= tolerance < 1:
        raise InputError(f"--tolerance cannot be {tolerance:g}: for 2 points, give 0.02.")
    if (changes or run_plugins) and not (retrain or cell):
        raise InputError("Settings and --run-plugins need --retrain or --cell.")
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose a new one.")

    with plain_text() as say:
        archive = read_archive(file)
        index = archive.index
        say(f"Study {index['study']}, from fl-gauntlet {index['fl']} on Python {index['python']}")
        say(f"SHA-256: {sha256(file.read_bytes())}")
        say(f"Checksums: all {len(archive.files) - 1} files match.")
        if out:
            archive.extract(out)
            say(f"Unpacked into {out}.")
        with opened(archive) as contents:
            say(f"Results: {counted(len(contents.cells))}, in line with the study and its code.")
            for line in check_tables(contents):
                say(line)
            if not (retrain or cell):
                say("No cell was retrained. --retrain N checks that training gives these results.")
                return
            asked = retrain, cell or [], changes, tolerance, run_plugins
            for line in retraining.retrain(contents, *asked):
                say(line)
