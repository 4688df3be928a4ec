"""The share of attackers at which each defense breaks, as a bracket."""

from collections.abc import Mapping, Sequence

from fl.report.axes import grouped
from fl.report.entries import Entry
from fl.store.status import FINISHED


def _bracket(broken: Mapping[float, bool]) -> str:
    """From whether the defense is broken at each share that was tried."""
    shares = sorted(broken)
    first = next((share for share in shares if broken[share]), None)
    if first is None:
        return f"at none of the shares tried, up to {100 * shares[-1]:g}% attackers"
    if first == shares[0]:
        return f"at {100 * first:g}% attackers or fewer" if first else "with no attacker"
    return f"between {100 * shares[shares.index(first) - 1]:g}% and {100 * first:g}% attackers"


def breaking_points(gaps: Sequence[Entry], tolerance: float) -> list[str]:
    """Notes for a table of differences from a control, by defense and share."""

    def point(row: list[Entry]) -> str:
        whole = ((e.values or e.lost) and all(c.status in FINISHED for c in e.cells) for e in row)
        if not all(whole):
            return "where is unknown, for lack of results"
        broken: dict[float, bool] = {}
        for entry in row:
            share = float(entry.key["malicious"])
            breaks = "diverged" in entry.marks or -entry.merit(entry.values) > tolerance
            broken[share] = broken.get(share) or breaks
        return _bracket(broken)

    rows = grouped(gaps, lambda entry: entry.key["defense"])
    groups = grouped(rows, lambda name: point(rows[name]))
    return [
        f"A defense breaks where it is over {100 * tolerance:g} points worse than "
        f"{gaps[0].versus}, or a seed diverges.",
        *(f"Breaks {where}: {', '.join(names)}." for where, names in sorted(groups.items())),
    ]
