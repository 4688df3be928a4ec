"""Checking that an archive's tables follow from its cells."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from fl.errors import InputError
from fl.publishing.archive import REQUIREMENTS, installed_fl, listed
from fl.publishing.contents import Contents
from fl.store.status import FINISHED
from fl.studies.recorded import entries_of
from fl.studies.status import entry_statuses


def check_tables(contents: Contents) -> Iterator[str]:
    """Rebuild summary.csv and the tables, and yield lines that say so. Raise if one differs."""
    archive = contents.archive
    statuses = entry_statuses(contents.results, entries_of(contents.manifest))
    if stale := Counter(one.cause for one in statuses.values() if one.state == "stale"):
        causes = [f"{count:,} of its cells: {cause}" for cause, count in stale.items()]
        heading = f"The installed methods are not those of the bundle.{_cure(contents)}"
        raise InputError(listed(heading, causes))
    try:
        tables = contents.build(figures=False)
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"The bundle's study or a result is malformed: {error!r}") from None
    ours = contents.built()
    theirs = {
        name: content
        for name, content in archive.files.items()
        if name.startswith((f"{archive.folder}/tables/", f"{archive.folder}/summary.csv"))
    }
    if differing := sorted(
        name for name in ours | theirs if not _same(name, ours.get(name), theirs.get(name))
    ):
        heading = f"These files do not follow from the cells here.{_cure(contents)}"
        raise InputError(listed(heading, differing))

    yield f"\n{tables}"
    yield f"Tables: all {len(ours)} files, rebuilt from the cells, equal the bundle's."
    if lacking := sum(one.state not in FINISHED for one in statuses.values()):
        yield f"  The study is not complete: {lacking:,} of its {len(statuses):,} cells are absent."
    if given := [name for name, metric in archive.index["metrics"].items() if metric["values"]]:
        yield f"  Taken as the bundle gives them, since a plugin computes them: {', '.join(given)}."
    yield "  Figures and report.html were not drawn again."


def _cure(contents: Contents) -> str:
    if (theirs := contents.archive.index["fl"]) == (ours := installed_fl()):
        return ""
    return (
        f" The bundle was made with fl-gauntlet {theirs}, and this is {ours}. Install that one, "
        f"with the packages in the bundle's {REQUIREMENTS}."
    )


def _same(name: str, ours: bytes | None, theirs: bytes | None) -> bool:
    """Unrounded numbers may differ in their last digits between versions of NumPy and SciPy."""
    if ours == theirs or ours is None or theirs is None or not name.endswith(".csv"):
        return ours == theirs
    texts = (io.StringIO(text.decode(errors="replace"), newline="") for text in (ours, theirs))
    a, b = (list(csv.reader(text)) for text in texts)
    return list(map(len, a)) == list(map(len, b)) and all(map(_same_field, chain(*a), chain(*b)))


def _same_field(ours: str, theirs: str) -> bool:
    try:
        return ours == theirs or math.isclose(float(ours), float(theirs), abs_tol=1e-15)
    except ValueError:
        return False
