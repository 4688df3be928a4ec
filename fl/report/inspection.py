"""One cell's verdicts as tables, by round and by client: what `fl inspect` prints."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fl.errors import InputError
from fl.store.folder import RECORDED, CellFolder

_LONGEST = 40
"""A longer summary shows only its first and last lines."""
_LISTED = 12
_LABELS = ["round", "client", "role", "verdict"]
_COUNTS = ["rounds", "attacked", "rejected"]


def verdict_rows(folder: CellFolder) -> pd.DataFrame:
    """Return a row for each client in each round, with its role, verdict, score and weight.

    The `role` is `honest`, `attacker`, or `lying low` for an attacker that sent an honest update.
    The `verdict` is `kept`, `rejected`, `not finite` or `dropped out`.
    """
    arrays = folder.read_clients()
    rounds = np.indices(arrays["client"].shape)[0] + 1
    flat = {name: array.ravel() for name, array in arrays.items()}
    everyone = np.ones_like(flat["kept"])
    sent, malicious = flat.get("sent", everyone), flat["malicious"]
    honest_update = sent & ~flat.get("hostile", malicious)
    columns = {
        "round": rounds.ravel(),
        "client": flat["client"],
        "role": np.select([~malicious, honest_update], ["honest", "lying low"], "attacker"),
        "verdict": np.select(
            [~sent, ~flat.get("finite", everyone), flat["kept"]],
            ["dropped out", "not finite", "kept"],
            "rejected",
        ),
        "score": flat["score"],
        "weight": flat["weight"],
    }
    for key, values in flat.items():
        if key.startswith(RECORDED):
            name = key.removeprefix(RECORDED)
            columns[key if name in (*columns, *_COUNTS) else name] = values
    return pd.DataFrame(columns).sort_values(["round", "client"], ignore_index=True)


def narrowed(rows: pd.DataFrame, rounds: list[int], clients: list[int]) -> pd.DataFrame:
    """Keep these rounds and clients. An empty list keeps all."""
    for column, wanted in (("round", rounds), ("client", clients)):
        if absent := set(wanted) - set(rows[column]):
            known = _listed(rows[column].drop_duplicates().sort_values())
            raise InputError(f"There is no {column} {min(absent)} here. Choose from: {known}.")
        rows = rows[rows[column].isin(wanted)] if wanted else rows
    return rows


def overview(rows: pd.DataFrame, rounds: pd.DataFrame) -> Iterator[str]:
    """Yield a summary of each round, one of each client, and the whole last round."""
    last = rows["round"].max()
    yield f"By round:\n{as_text(_by_round(rows, rounds), _LONGEST)}"
    yield (
        "By client, attackers first. The columns from `score` on are means over its rounds:\n"
        + as_text(_by_client(rows), _LONGEST)
    )
    yield f"Round {last}:\n{as_text(rows[rows['round'] == last], _LONGEST)}"
    yield "--round N or --client ID shows every verdict of that one, and --csv all of them."


def as_text(rows: pd.DataFrame, longest: int | None = None) -> str:
    text = rows.to_string(index=False, na_rep="-", float_format="{:.4g}".format, max_rows=longest)
    return "\n".join(line.rstrip() for line in text.splitlines())


def _by_round(rows: pd.DataFrame, rounds: pd.DataFrame) -> pd.DataFrame:
    attacker, rejected = rows["role"] == "attacker", rows["verdict"] == "rejected"
    groups = {
        "attackers kept": attacker & (rows["verdict"] == "kept"),
        "attackers rejected": attacker & rejected,
        "others rejected": ~attacker & rejected,
    }
    for verdict in ("not finite", "dropped out"):
        if (chosen := rows["verdict"] == verdict).any():
            groups[verdict] = chosen
    table = rounds.set_index("round").filter(["accuracy", "attack_success", "notes"])
    table = table.dropna(axis="columns", how="all")
    for heading, chosen in groups.items():
        table[heading] = rows[chosen].groupby("round")["client"].agg(_listed)
    return table[sorted(table, key=lambda heading: heading == "notes")].reset_index()


def _by_client(rows: pd.DataFrame) -> pd.DataFrame:
    counted = 1, rows["role"] == "attacker", rows["verdict"] == "rejected"
    counts = pd.DataFrame(dict(zip(_COUNTS, counted, strict=True)))
    answered = rows["verdict"].isin(["kept", "rejected"])
    means = rows[answered].drop(columns=_LABELS).groupby(rows["client"]).mean()
    table = counts.groupby(rows["client"]).sum().join(means)
    return table.sort_values("attacked", key=lambda n: n == 0, kind="stable").reset_index()


def _listed(ids: pd.Series) -> str:
    more = f",+{len(ids) - _LISTED} more" if len(ids) > _LISTED else ""
    return ",".join(map(str, ids.iloc[:_LISTED])) + more
