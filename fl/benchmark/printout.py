"""What `fl audit` prints after a run of the benchmark, as text or as JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fl.audit.printout import CAVEAT, aligned, leaders_and_neighbours, shown
from fl.benchmark import scores
from fl.benchmark.record import Entry
from fl.benchmark.submission import Submission
from fl.benchmark.tables import HEADLINE, SUBFOLDER, Leaderboard, Standing, percent
from fl.report.load.axes import text
from fl.report.tables.layout import TableLayout
from fl.report.tables.remark_lines import RemarkedCell, summarize_remarks


def as_text(asked: Submission, board: Leaderboard, folder: Path) -> str:
    heading = [
        f"Audit of {', '.join([*asked.defenses, *asked.attacks])}",
        f"Benchmark {board.benchmark.version}, on {', '.join(asked.tasks)}.",
    ]
    sections = [heading]
    for defense in asked.defenses:
        sections.append(list(_verdicts(asked, board, defense)))
        sections.append(list(_worst_cases(asked, board, defense)))
    if asked.attacks:
        sections.append(list(_lowered(asked, board)))
    if asked.defenses:
        layouts = (one for tasks in _parts(asked, board) for one in board.rankings(tasks))
        sections += [_near(layout, list(asked.defenses)) for layout in layouts]
        tasks = set(asked.tasks).intersection(board.benchmark.used_as("backdoors"))
        sections += [_near(board.backdoors(task), list(asked.defenses)) for task in tasks]
    limits = [
        "A score is accuracy under the worst attack found. Chance is 0, and the oracle 100.",
        *_remarks(asked, board),
        *(f"Left out: {name}. It suits none of these tasks." for name in asked.unsuited),
        CAVEAT,
        f"The whole leaderboard is in {folder / SUBFOLDER}.",
    ]
    return "\n\n".join("\n".join(lines) for lines in (*sections, limits) if lines)


def as_json(asked: Submission, board: Leaderboard, folder: Path) -> str:
    """Write one defense's results, or those of several under `audits`. Numbers are fractions."""
    parts = {" and ".join(tasks): board.standings(tasks) for tasks in _parts(asked, board)}
    each = [_audit(asked, board, defense, parts) for defense in asked.defenses]
    content = {
        "format": 2,
        **(each[0] if len(each) == 1 else {"audits": each}),
        "benchmark": f"Benchmark {board.benchmark.version}",
        "tasks": asked.tasks,
        "own_attacks": {"attacks": asked.attacks, "left_out": asked.unsuited},
        "lowered": list(_falls(asked, board)),
        "leaderboard": [
            {"tasks": tasks} | asdict(one) for tasks, own in parts.items() for one in own
        ],
        "remarks": _remarks(asked, board),
        "study": folder.name,
        "caveat": CAVEAT,
    }
    return json.dumps(content, indent=1, allow_nan=False)


def _audit(
    asked: Submission, board: Leaderboard, defense: str, parts: dict[str, list[Standing]]
) -> dict[str, Any]:
    benchmark, record = board.benchmark, board.record
    first = (one for own in parts.values() for one in own if one.defense == defense)
    standing = next(first, None)
    return {
        "defense": defense,
        "rank": standing and standing.rank,
        "tuning": {task: record.frozen[Entry(task, defense)]["settings"] for task in asked.tasks},
        "worst": [
            point
            for point in board.points()
            if point["defense"] == defense and point["task"] in asked.tasks
        ],
        "backdoors": [
            {"attack": one.threat.attack, "success": one.success, "unpoisoned": one.unpoisoned}
            for task in asked.tasks
            for one in scores.backdoors(record, Entry(task, defense), benchmark.report_seeds)
        ],
    }


def _parts(asked: Submission, board: Leaderboard) -> list[list[str]]:
    """The groups of the audit's tasks that have a ranking."""
    parts = ([task for task in tasks if task in asked.tasks] for tasks in board.parts())
    return [tasks for tasks in parts if tasks]


def _verdicts(asked: Submission, board: Leaderboard, defense: str) -> Iterator[str]:
    rows = [("Defense", shown(defense))]
    for tasks in _parts(asked, board):
        standings = board.standings(tasks)
        (own,) = (one for one in standings if one.defense == defense)
        if own.rank:
            among = sum(one.kind == own.kind for one in standings)
            best, worst = own.ranks[HEADLINE]
            span = f"; the seeds allow {best} to {worst}" if best < worst else ""
            rank = f"{own.rank} of {among} {own.kind}, by tier {HEADLINE}{span}"
            rows.append((f"Rank on {' and '.join(tasks)}", rank))
    for task in asked.tasks:
        values = board.record.frozen[Entry(task, defense)]["chosen"]
        rows.append((f"Tuned on {task}", " ".join(f"{k}={text(v)}" for k, v in values.items())))
    return aligned(rows)


def _worst_cases(asked: Submission, board: Leaderboard, defense: str) -> Iterator[str]:
    benchmark, main = board.benchmark, board.benchmark.main_share
    shares = (f"{share:.0%}" for share in (0, *benchmark.shares))
    rows = [("task", "tier", *shares, f"worst attack at {main:.0%}")]
    for task in (task for tasks in _parts(asked, board) for task in tasks):
        for tier in benchmark.tiers:
            curve = scores.curve(benchmark, board.record, Entry(task, defense), tier)
            heights = (percent(case.score) for case in curve.values())
            rows.append((task, str(tier), *heights, curve[main].threat.attack))
    return aligned(rows if len(rows) > 1 else [])


def _falls(asked: Submission, board: Leaderboard) -> Iterator[dict[str, Any]]:
    """Yield the stored results that the user's attacks have made worse."""
    stored = Leaderboard(board.benchmark, asked.stored)
    for task in asked.tasks if asked.attacks else ():
        for defense in asked.stored.finished(task):
            old, new = (one.measures(Entry(task, defense)) for one in (stored, board))
            for measure in (key for key in old if new[key] != old[key]):
                names = {"task": task, "defense": defense, "measure": measure}
                yield names | {"before": old[measure], "after": new[measure]}


def _lowered(asked: Submission, board: Leaderboard) -> Iterator[str]:
    falls = sorted(_falls(asked, board), key=lambda one: -abs(one["before"] - one["after"]))
    against = {name for task in asked.tasks for name in asked.stored.finished(task)}
    yield (
        f"{', '.join(asked.attacks)} ran against the {len(against)} stored defenses, and made "
        f"{len(falls)} of their results worse."
    )
    if falls:
        rows = [[percent(v) if isinstance(v, float) else v for v in one.values()] for one in falls]
        yield from aligned([list(falls[0]), *rows])


def _near(layout: TableLayout, defenses: Sequence[str]) -> list[str]:
    """Show the top of a table and these defenses with their neighbours, if it has any of them."""
    names = set(map(shown, defenses))
    own = [place for place, (labels, _) in enumerate(layout.body) if labels[0] in names]
    if not own:
        return []
    header = (*layout.row_axes, *(" ".join(header) for header in layout.headers))
    rows = [(*labels, *(cell.number for cell in cells)) for labels, cells in layout.body]
    return [layout.caption, *aligned([header, *leaders_and_neighbours(rows, own)])]


def _remarks(asked: Submission, board: Leaderboard) -> list[str]:
    """Summarise the remarks of the audited defenses' cells, and of the user's attacks' cells."""
    cells = []
    for entry, runs in board.record.runs.items():
        for trial, outcome in runs.items():
            theirs = entry.defense in asked.defenses or trial.threat.attack in asked.attacks
            if theirs and entry.task in asked.tasks:
                labels = entry._asdict() | {
                    "attack": trial.threat.attack,
                    "malicious": f"{trial.share:g}",
                }
                cells.append(RemarkedCell(labels, tuple(outcome.remarks.splitlines())))
    return summarize_remarks(cells)
