"""Partition the training set into the server's pool, a validation set and the clients' data."""

import heapq
from dataclasses import dataclass

import numpy as np

from fl.data.examples import Dataset
from fl.errors import InputError
from fl.settings.schema import Settings
from fl.settings.values import round_share
from fl.streams import stream

_USUAL_MINIMUM = 10
_POOL_DIVISOR = 5


@dataclass(frozen=True)
class Partition:
    """The parts of the training set, as int64 indices into it.

    The parts do not overlap, except that attackers share examples with the other clients under
    `attacker_data: pooled`. Examples that a backdoor withholds are in no part.
    """

    clients: list[np.ndarray]
    pool: np.ndarray
    """The server's examples. The first n are class-balanced for any n, until a class runs out."""
    validation: np.ndarray


def withheld(settings: Settings) -> list[int]:
    """The examples that the cell's backdoor keeps from the clients and the server."""
    backdoors = (method for method in settings.methods if hasattr(method, "withheld"))
    return sorted({int(index) for method in backdoors for index in method.withheld()})


def client_order(settings: Settings) -> np.ndarray:
    """Return all clients in a seeded random order. The attackers are the first of them."""
    return stream(settings.seed, "attackers").permutation(settings.clients)


def attackers(settings: Settings) -> list[int]:
    return client_order(settings)[: settings.population_attackers].tolist()


def make_partition(dataset: Dataset, settings: Settings) -> Partition:
    if dataset.classes < 2:
        raise InputError(f"{dataset.name} has one class only, so there is nothing to learn.")
    y = dataset.train.y
    order = stream(settings.seed, "server pool").permutation(len(y))
    spare = order
    if settings.partition == "natural":
        # Each client keeps an example, whatever the server and the validation set take.
        _, first = np.unique(_owners(dataset, settings)[order], return_index=True)
        spare = np.delete(order, first)
    pool = balanced(spare, y, settings.server_pool)
    count = max(round_share(settings.validation, len(y)), settings.validation > 0)
    validation = stream(settings.seed, "validation").permutation(np.setdiff1d(spare, pool))[:count]
    rest = np.setdiff1d(order, np.concatenate([pool, validation]))
    pooled = attackers(settings) if settings.attacker_data == "pooled" else ()
    holders = settings.clients - len(pooled)
    clients = _deal(rest, holders, dataset, settings)

    # Withheld examples are removed last, so that the other examples go to the same clients as
    # under any other attack.
    if hidden := withheld(settings):
        clients = [held[~np.isin(held, hidden)] for held in clients]
        pool = balanced(spare[np.isin(spare, pool) & ~np.isin(spare, hidden)], y, len(pool))
        validation = validation[~np.isin(validation, hidden)]
    clients = _topped_up(clients, _minimum(sum(map(len, clients)), holders, settings))
    dealt = np.concatenate(clients)
    for client in sorted(pooled):
        rng = stream(settings.seed, "pooled data", client=client)
        clients.insert(client, rng.choice(dealt, len(dealt) // holders, replace=False))
    return Partition([np.sort(held) for held in clients], pool, np.sort(validation))


def make_auxiliary(dataset: Dataset, partition: Partition, settings: Settings) -> np.ndarray:
    """Return one pool example of each covered class, in the order of the classes.

    The set for a lower `coverage` is a subset of that for a higher one.
    """
    classes, first = np.unique(dataset.train.y[partition.pool], return_index=True)
    count = round_share(settings.coverage, len(classes))
    if count < 2 and settings.coverage < 1:
        raise InputError(
            f"coverage {settings.coverage} leaves {count} of {len(classes)} classes in the "
            "auxiliary set, which needs at least 2."
        )
    covered = stream(settings.seed, "auxiliary").permutation(len(classes))[:count]
    return partition.pool[first[np.sort(covered)]]


def balanced(spare: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    """Take one example of each class in turn, and no more than a fifth of any class."""
    counts = np.bincount(y)
    members = [
        spare[y[spare] == label][: max(1, count // _POOL_DIVISOR)]
        for label, count in enumerate(counts)
    ]
    turn = np.concatenate([np.arange(len(held)) for held in members])
    in_turn = np.concatenate(members)[np.argsort(turn, kind="stable")]
    return in_turn[: max(size, len(counts))]


def _owners(dataset: Dataset, settings: Settings) -> np.ndarray:
    if dataset.owners is None:
        raise InputError(
            f"partition is natural, but {dataset.name} names no clients. A table needs "
            "client_column, and an .npz the array train_client."
        )
    if (count := dataset.owners.max() + 1) != settings.clients:
        raise InputError(
            f"clients is {settings.clients}, but {dataset.name} names {count}. Leave the "
            "setting out, or choose another partition."
        )
    return dataset.owners


def _deal(rest: np.ndarray, clients: int, dataset: Dataset, settings: Settings) -> list[np.ndarray]:
    if len(rest) < clients:
        raise InputError(
            f"clients is {settings.clients}, but {dataset.name} has only {len(rest)} training "
            "examples for them. Lower clients."
        )
    rng = stream(settings.seed, "partition")
    rest = rng.permutation(rest)
    if settings.partition == "iid":
        return np.array_split(rest, clients)
    if settings.partition == "shards":
        return _shards(_by_label(rest, dataset), clients, settings.shards_per_client, rng)
    if settings.partition == "sorted":
        mixed, apart = np.split(rest, [round_share(settings.similarity, len(rest))])
        # The longer IID parts go with the shorter sorted blocks, which keeps the sizes even.
        blocks = np.array_split(_by_label(apart, dataset), clients)
        parts = zip(np.array_split(mixed, clients)[::-1], blocks, strict=True)
        return [np.concatenate(pair) for pair in parts]
    if settings.partition == "groups":
        return _groups(rest, dataset, clients, settings.group_bias, rng)
    if settings.partition == "natural":
        owners = _owners(dataset, settings)[rest]
    else:
        labels = dataset.train.y[rest]
        if settings.partition == "uneven":
            labels = rng.permutation(labels)
        owners = _dirichlet(labels, clients, settings.beta, rng)
    ends = np.bincount(owners, minlength=clients).cumsum()
    return np.split(rest[np.argsort(owners, kind="stable")], ends[:-1])


def _by_label(index: np.ndarray, dataset: Dataset) -> np.ndarray:
    return index[np.argsort(dataset.train.y[index], kind="stable")]


def _shards(
    ordered: np.ndarray, clients: int, each: int, rng: np.random.Generator
) -> list[np.ndarray]:
    if clients * each > len(ordered):
        raise InputError(
            f"{clients} clients with {each} shards each need {clients * each} examples, but there "
            f"are {len(ordered)}. Lower shards_per_client or clients."
        )
    shards = np.array_split(ordered, clients * each)
    hands = rng.permutation(len(shards)).reshape(clients, each)
    return [np.concatenate([shards[shard] for shard in hand]) for hand in hands]


def _groups(
    rest: np.ndarray, dataset: Dataset, clients: int, bias: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Deal as Fang et al. (USENIX Security 2020) do. Client c is in the group of class c mod K.

    An example goes to the group of its class with the chance `bias`, and otherwise to any other
    group with equal chances. A group's clients get equal parts of its examples.
    """
    classes = dataset.classes
    if clients < classes:
        raise InputError(
            f"partition groups needs a client for each of the {classes} classes of {dataset.name}, "
            f"but {clients} clients share the examples. Raise clients."
        )
    moves = np.where(rng.random(len(rest)) < bias, 0, rng.integers(1, classes, len(rest)))
    groups = (dataset.train.y[rest] + moves) % classes
    parts = [
        np.array_split(rest[groups == group], len(range(group, clients, classes)))
        for group in range(classes)
    ]
    return [parts[client % classes][client // classes] for client in range(clients)]


def _dirichlet(y: np.ndarray, clients: int, beta: float, rng: np.random.Generator) -> np.ndarray:
    """Return each example's client. Each class is shared among the clients below the mean size."""
    owners = np.empty(len(y), np.int64)
    sizes = np.zeros(clients, np.int64)
    for label in np.unique(y):
        members = np.flatnonzero(y == label)
        # Drawing only for these clients has the same distribution as setting the shares of the
        # others to zero, but cannot give 0/0 when beta is small.
        hungry = np.flatnonzero(sizes * clients < len(y))
        shares = rng.dirichlet(np.full(len(hungry), beta))
        cuts = np.floor(shares.cumsum()[:-1] * len(members)).astype(np.int64)
        counts = np.diff(cuts, prepend=0, append=len(members))
        owners[members] = np.repeat(hungry, counts)
        sizes[hungry] += counts
    return owners


def _minimum(total: int, clients: int, settings: Settings) -> int:
    minimum = settings.min_examples
    if minimum is None:
        natural = settings.partition == "natural"
        minimum = 1 if natural else max(1, min(_USUAL_MINIMUM, total // (2 * clients)))
    if minimum * clients > total:
        raise InputError(
            f"{clients} clients cannot each have {minimum} of {total} training "
            "examples. Lower min_examples or clients."
        )
    return minimum


def _topped_up(clients: list[np.ndarray], minimum: int) -> list[np.ndarray]:
    """Move examples one at a time from the largest client to the clients below the minimum."""
    held = [indices.tolist() for indices in clients]
    donors = [(-len(own), client) for client, own in enumerate(held)]
    heapq.heapify(donors)
    for own in held:
        while len(own) < minimum:
            size, donor = donors[0]
            own.append(held[donor].pop())
            heapq.heapreplace(donors, (size + 1, donor))
    return [np.array(own, np.int64) for own in held]


def class_counts(dataset: Dataset, partition: Partition) -> np.ndarray:
    """(clients, classes): how many examples of each class each client holds."""
    y = dataset.train.y
    return np.stack([np.bincount(y[held], minlength=dataset.classes) for held in partition.clients])
