"""`fl merge`."""

from pathlib import Path

from fl.cli._options import BundleFile, Results, plain_text

EXAMPLE = "fl merge fedgram.tar.xz"


def command(file: BundleFile, results: Results = Path("results")) -> None:
    """Add a bundle's cells to your results, and rebuild the tables and the scoreboard.

    A current result of your own is always kept. None of the bundle's code runs.
    """
    from fl.publishing.archive import read_archive
    from fl.publishing.contents import opened
    from fl.publishing.merge import merge

    with plain_text() as say, opened(read_archive(file)) as contents:
        for line in merge(contents, results):
            say(line)
