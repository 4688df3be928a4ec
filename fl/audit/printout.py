"""An audit's results as text for people and as JSON for scripts."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import stdev
from typing import Any

from fl.audit.attack_suite import SHORTENED
from fl.audit.matchups import Score
from fl.audit.procedure import MAX_BACKDOOR_LOSS, AttackResult, Audit
from fl.audit.saved import SavedAudit
from fl.report.load.axes import text
from fl.report.load.metrics import DIVERGED
from fl.report.tables.remark_lines import RemarkedCell, summarize_remarks
from fl.settings.registry import unverified_remarks
from fl.settings.schema import affecting
from fl.store.identity import Cell

CAVEAT = (
    "This is an upper bound on robustness, not a proof: an attack that was not tried may do worse."
)
_LOW_ACCURACY = 0.5
_SHOWN = (
    *("dataset", "model", "clients", "per_round", "rounds", "local_steps", "local_epochs"),
    *("batch_size", "lr", "malicious", "attackers", "knowledge"),
)
"""The settings that the heading always shows."""
_LEADERS = 3


def as_json(audits: Sequence[Audit], saved: SavedAudit) -> str:
    """Write one defense's results, or those of several under `audits`. Numbers are fractions."""
    each = [_audit(audit) | {"rank": saved.rank(audit)} for audit in audits]
    own = audits[0].suite.own
    content = {
        "format": 1,
        **(each[0] if len(each) == 1 else {"audits": each}),
        "benchmark": None,
        "own_attacks": {"attacks": own, "against": list(audits[0].scope.defenses) if own else []},
        "leaderboard": saved.standings(),
        "study": saved.folder.name,
        "caveat": CAVEAT,
    }
    return json.dumps(content, indent=1, allow_nan=False)


def _audit(audit: Audit) -> dict[str, Any]:
    scope = audit.scope
    own = {"defense": scope.defenses[audit.defense], **scope.chosen(audit.defense)}
    stored = Cell.of({**scope.given, **own}).stored_settings()
    varied = {"attack", "watch", "defense", "seed"}
    return {
        "defense": stored["defense"],
        "settings": {
            key: value
            for key, value in stored.items()
            if key not in {*affecting("runtime"), *varied}
        },
        "tuning": scope.tuning.get(audit.defense),
        "search_seeds": list(scope.search_seeds),
        "report_seeds": list(scope.report_seeds),
        "worst": _finding(audit.worst),
        "backdoor": audit.backdoor and _finding(audit.backdoor),
        "cost": audit.by_share[0].gap,
        "tolerance": audit.tolerance,
        "breaks_at": audit.breaks_at,
        "holds_at": audit.holds_at,
        "by_share": [_finding(finding) for finding in audit.by_share.values()],
        "search": [
            {"attack": matchup.attack.spec, "share": matchup.share, "rounds": matchup.rounds}
            | _score(score)
            for matchup, score in audit.search.items()
        ],
        "left_out": audit.suite.left_out,
        "warnings": list(_warnings(audit)),
        "remarks": _remarks(audit),
    }


def _finding(finding: AttackResult) -> dict[str, Any]:
    return {
        "attack": finding.matchup.attack.spec,
        "share": finding.share,
        **_score(finding.score),
        "gap": finding.gap,
        "oracle": _score(finding.oracle),
    }


def _score(score: Score) -> dict[str, Any]:
    return {
        "accuracy": score.accuracy,
        "accuracies": score.accuracies,
        "attack_success": score.success,
        "unpoisoned_success": score.unpoisoned,
        "diverged": score.diverged,
        "cells": score.cells,
        "remarks": score.remarks,
    }


def as_text(audits: Sequence[Audit], saved: SavedAudit) -> str:
    sections = [_heading(audits[0])]
    for audit in audits:
        sections += [_verdicts(audit, saved), _table(audit)]
    if len(saved.ranked) > 1:
        sections.append(_leaderboard(audits, saved))
    return "\n\n".join("\n".join(lines) for lines in (*sections, _limits(audits, saved)))


def _heading(audit: Audit) -> Iterator[str]:
    scope, s, depth = audit.scope, audit.scope.settings, audit.scope.depth
    stored = Cell(s).stored_settings()
    skew = "beta" if s.partition in ("dirichlet", "uneven") else "partition"
    keys = dict.fromkeys([*_SHOWN, skew, *(key for key in scope.given if key in stored)])
    yield f"Audit of {', '.join(scope.defenses)}"
    yield "Not the benchmark, since its settings or its search were changed."
    chosen = [key for key in keys if key not in affecting("runtime") and stored[key] is not None]
    yield _wrapped(" ".join(f"{key}={text(stored[key])}" for key in chosen))
    attacks = dict.fromkeys(attack.name for attack in audit.suite.attacks)
    yield _wrapped(
        f"Attacks: {len(attacks)} ({len(audit.suite.attacks)} with their forms and the strengths "
        f"{' and '.join(map(text, depth.strengths))}): {', '.join(attacks)}."
    )
    if audit.suite.own:
        yield _wrapped(f"Your own attacks are among them: {', '.join(audit.suite.own)}.")
    if protocol := scope.protocol:
        yield _wrapped(
            f"Each defense and the oracle were tuned first, with {protocol.budget} draws, under "
            f"these attacks: {', '.join(protocol.attacks)}. The chosen values replace those above."
        )
    yield _wrapped(
        f"All are tried for {scope.trial_rounds} rounds, and the worst {depth.finalists} and the "
        f"best {depth.backdoors} backdoors for {s.rounds}. Chosen on {_seeds(scope.search_seeds)}, "
        f"reported on {_seeds(scope.report_seeds)}. For the lifespan, attack_stop="
        f"{scope.attack_stop}."
    )


def _wrapped(line: str) -> str:
    return textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False)


def _leaderboard(audits: Sequence[Audit], saved: SavedAudit) -> Iterator[str]:
    rows = [
        (str(rank), shown(label), *(table_cell.number for table_cell in table_cells))
        for rank, (label, table_cells) in enumerate(saved.ranked, 1)
    ]
    own = [rank - 1 for audit in audits if (rank := saved.rank(audit))]
    return aligned([("rank", "defense", *saved.headings), *leaders_and_neighbours(rows, own)])


def leaders_and_neighbours(
    rows: Sequence[Sequence[str]], places: Sequence[int]
) -> Iterator[Sequence[str]]:
    """Yield the first rows of a ranking, and those at or beside these places, counted from 0."""
    for place, row in enumerate(rows):
        if place < _LEADERS or any(abs(place - own) <= 1 for own in places):
            yield row


def shown(defense: str) -> str:
    return f"{defense} (unverified)" if unverified_remarks("defense", defense) else defense


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _verdicts(audit: Audit, saved: SavedAudit) -> Iterator[str]:
    worst, backdoor = audit.worst, audit.backdoor
    planted = "not measured: no backdoor was tried"
    if any(attack.backdoor for attack in audit.suite.attacks):
        planted = f"none: each cost over {100 * MAX_BACKDOOR_LOSS:g} points of accuracy"
    if backdoor:
        beside = f"oracle {backdoor.oracle.success:.1%}"
        if backdoor.score.unpoisoned is not None:
            beside += f", unpoisoned {backdoor.score.unpoisoned:.1%}"
        success = "n/a" if backdoor.score.success is None else f"{backdoor.score.success:.1%}"
        planted = (
            f"{backdoor.matchup.attack}, success {success} ({beside}) "
            f"at accuracy {_accuracy(backdoor.score)}"
        )
    broken = f"none of the shares tried, up to {_percent(max(audit.by_share))}"
    if audit.breaks_at is not None:
        holds = "" if audit.holds_at is None else f", and holds at {_percent(audit.holds_at)}"
        broken = f"{_percent(audit.breaks_at)} attackers{holds}"
    rule = f"over {100 * audit.tolerance:g} points below oracle, or diverged"
    yield f"Defense              {audit.defense}"
    if search := audit.scope.tuning.get(audit.defense):
        values = search["trials"][search["winner"]]["values"]
        yield f"Tuned to             {' '.join(f'{k}={text(v)}' for k, v in values.items())}"
    if (rank := saved.rank(audit)) and len(saved.ranked) > 1:
        yield f"Rank                 {rank} of {len(saved.ranked)}, by the worst case"
    yield f"Worst attack         {worst.matchup.attack}, accuracy {_accuracy(worst.score)}"
    yield f"Below oracle         {100 * worst.gap:.1f} points"
    yield f"Best backdoor        {planted}"
    yield f"Cost with no attack  {100 * audit.by_share[0].gap:.1f} points"
    yield f"Breaks at            {broken} ({rule})"


def _table(audit: Audit) -> Iterator[str]:
    rows = [("attackers", "worst attack", "accuracy", "oracle", "")]
    for share, found in audit.by_share.items():
        scores = _accuracy(found.score), _accuracy(found.oracle)
        verdict = "broken" if found.breaks(audit.tolerance) else ""
        rows.append((_percent(share), str(found.matchup.attack), *scores, verdict))
    return aligned(rows)


def _limits(audits: Sequence[Audit], saved: SavedAudit) -> Iterator[str]:
    audit = audits[0]
    yield f"Final accuracy, mean ± standard deviation over the seeds. {DIVERGED}"
    yield from _remarks(*audits)
    yield from _warnings(audit)
    by_reason = defaultdict(list)
    for name, reason in audit.suite.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield f"Left out: {', '.join(names)}. {reason}"
    yield CAVEAT
    yield f"Tables, figures and report.html are in {saved.folder}."


def _remarks(*audits: Audit) -> list[str]:
    """Summarise the cells' remarks. The search's cells count too, since they chose the attacks."""
    cells = []
    steps = [("search", a.search) for a in audits] + [("report", a.reported) for a in audits]
    for seeds, scores in steps:
        for matchup, score in scores.items():
            labels = {
                "malicious": f"{matchup.share:g}",
                "defense": matchup.defense,
                "attack": str(matchup.attack),
                "rounds": str(matchup.rounds),
                "seeds": seeds,
            }
            cells += [RemarkedCell(labels, score.remarks) for _ in score.cells]
    return summarize_remarks(cells)


def _warnings(audit: Audit) -> Iterator[str]:
    if (ceiling := audit.by_share[0].oracle.accuracy) < _LOW_ACCURACY:
        yield f"Even the oracle reaches only {ceiling:.1%}, so a small gap may say little."
    if shortened := sorted(SHORTENED.keys() & {attack.name for attack in audit.suite.attacks}):
        yield f"Shortened, and so perhaps weaker than published: {', '.join(shortened)}."
    if audit.scope.settings.preset == "xmam":
        yield "Under preset=xmam, a default f is the true number of attackers at each share."


def _accuracy(score: Score) -> str:
    text = f"{score.accuracy:.1%} ± {100 * stdev(score.accuracies):.1f}"
    return f"{text}, {score.diverged} diverged" if score.diverged else text


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _seeds(seeds: range) -> str:
    return f"{'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds))}"
