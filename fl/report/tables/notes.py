"""The sentences under a table or figure: what its numbers are, and what could mislead."""

from collections.abc import Sequence

from fl.report.load.axes import Arrangement, grouped, text
from fl.report.load.metrics import BUILT_IN, METRICS
from fl.report.load.rows import Row
from fl.report.tables.derived import CONTROLS
from fl.report.tables.entries import (
    CLOSE_POINTS,
    CLOSE_SHARE,
    TableEntry,
    cells_of,
    precisions,
)
from fl.report.tables.names import Names, capitalised


def explanation(entries: Sequence[TableEntry], names: Names) -> list[str]:
    """Return the notes that say what the numbers and their marks mean."""
    return [_statistic_note(entries, names), *_rank_notes(entries), *_metric_notes(entries)]


def _counts(entries: Sequence[TableEntry]) -> set[int]:
    return {len(entry.values) for entry in entries if entry.cells and entry.values}


def _statistic_note(entries: Sequence[TableEntry], names: Names) -> str:
    what = ", ".join(dict.fromkeys(METRICS[entry.metric].title for entry in entries))
    if "measure" not in entries[0].key and (versus := entries[0].versus):
        what += f", minus that of {names.label('defense', versus)} with the same seed"
    counts = _counts(entries)
    if "seed" in entries[0].key:
        what += "; each seed apart"
    elif counts == {1}:
        what += "; n = 1 seed, so the noise is unknown"
    elif counts:
        span = " to ".join(map(str, sorted({min(counts), max(counts)})))
        what += f"; mean ± standard deviation over n = {span} seeds"
    return f"{capitalised(what)}."


def _rank_notes(entries: Sequence[TableEntry]) -> list[str]:
    notes, marked = [], {entry.rank for entry in entries}
    if "best" in marked:
        best = "Bold: the best"
        if any(entry.mean is None and (entry.marks or entry.mixed) for entry in entries):
            best += " of those that have a number"
        if len(_counts(entries)) > 1:
            best += " on the seeds that all share"
        if any(row.axes["defense"] in CONTROLS for row in cells_of(entries)):
            best += ", controls aside"
        notes.append(f"{best}.")
    if "tie" in marked:
        margins = {
            f"{CLOSE_POINTS} points" if METRICS[entry.metric].unit == "%" else f"{CLOSE_SHARE:.0%}"
            for entry in entries
        }
        margin = " or ".join(sorted(margins))
        notes.append(f"≈: close to the best, within {margin} by a paired t-test at the 5% level.")
    if "unclear" in marked:
        notes.append("?: too few seeds to say whether it is worse than the best or close to it.")
    return notes


def _metric_notes(entries: Sequence[TableEntry]) -> list[str]:
    notes, shown, cells = [], {entry.metric for entry in entries}, cells_of(entries)
    if "best_accuracy" in shown:
        notes.append("The best round is picked on the test set.")
    if "late_accuracy" in shown:
        notes.append("Late accuracy: the mean of the last five evaluations, or of all if fewer.")
    if "unpoisoned_success" in shown or any(entry.unpoisoned is not None for entry in entries):
        notes.append("Unpoisoned: the learned trigger's success on the same cell with no attack.")
    if "client_spread" in shown:
        notes.append(
            "Spread: the deviation, over honest clients, of accuracy on each one's classes."
        )
    if "rare_fpr" in shown:
        notes.append("Rare: the fifth of the honest clients with the least usual mix of classes.")
    if "detection_auc" in shown:
        notes.append("Detection AUC: the mean over the rounds with hostile and benign updates.")
    if older := sum(any(row.lacks_metric(metric) for metric in shown) for row in cells):
        cause = "were trained before this metric existed, and lack it"
        if shown - BUILT_IN.keys():
            cause = "lack this metric, or a file that it reads"
        notes.append(f"{older} of the cells {cause}.")
    if "lifespan" in shown:
        notes.append("Lifespan: the rounds after attack_stop until success is below 50%.")
    if any(entry.is_lower_bound for entry in entries):
        notes.append("≥: a lower bound, since some run ended while its backdoor lived.")
    if "epsilon" in shown:
        deltas = sorted({row.settings["dp.delta"] for row in cells if row.settings["dp"]})
        values = f" ({', '.join(map(text, deltas))})" if deltas else ""
        notes.append(
            f"Epsilon: a bound at the cell's δ{values}, between data sets that differ in one "
            "honest client's examples, from dp-accounting's RDP accountant."
        )
    if any(METRICS[name].unit in ("ms", "s", "MB") for name in shown):
        hardware = sorted({row.result["environment"]["hardware"] for row in cells if row.result})
        lead = "Mixed hardware" if len(hardware) > 1 else "Hardware"
        notes += [f"{lead}: {'; '.join(hardware)}."] if hardware else []
    return notes


def caveats(
    arrangement: Arrangement, cells: Sequence[Row], axes: Sequence[str], names: Names
) -> list[str]:
    """Return warnings about what could mislead a reader of these cells, shown along these axes."""
    notes = []
    if any(row.tuned for row in cells):
        notes.append("Every defense was tuned on the same budget; see the table of tuned values.")
    alike = grouped(cells, lambda row: "precision" in axes and row.axes["precision"])
    if any(len(precisions(group)) > 1 for group in alike.values()):
        notes.append(f"Mixed precision: cells ran in {' and '.join(precisions(cells))}.")
    if hidden_differences := arrangement.hidden_differences(cells, axes, names.label):
        listed = "; ".join(
            f"{axis} ({', '.join(values)})" for axis, values in hidden_differences.items()
        )
        notes.append(f"Entries also differ in {listed}.")
    return notes
