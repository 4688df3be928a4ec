import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl.data.examples import Dataset, Examples
from fl.data.partition import attackers, class_counts, make_auxiliary, make_partition
from fl.data.plot import plot_partition
from fl.errors import InputError
from fl.settings.resolve import resolve


def labelled(counts, owners=None):
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    examples = Examples(np.zeros((len(y), 1), np.float32), y)
    return Dataset("toy", examples, examples, tuple(map(str, range(len(counts)))), "", owners)


CIFAR = labelled([5000] * 10)


def split(dataset, **settings):
    return make_partition(dataset, resolve(settings))


def everything(partition):
    return np.sort(np.concatenate([*partition.clients, partition.pool, partition.validation]))


@given(
    counts=st.lists(st.integers(40, 300), min_size=2, max_size=12),
    clients=st.integers(1, 40),
    kind=st.sampled_from(["dirichlet", "iid", "uneven"]),
    beta=st.sampled_from([1e-6, 0.05, 1, 100]),
    validation=st.sampled_from([0, 0.1]),
    seed=st.integers(0, 9),
)
def test_every_example_has_one_holder(counts, clients, kind, beta, validation, seed):
    made = split(
        labelled(counts),
        clients=clients,
        partition=kind,
        beta=beta,
        validation=validation,
        seed=seed,
    )
    assert np.array_equal(everything(made), np.arange(sum(counts)))
    assert len(made.clients) == clients
    assert min(map(len, made.clients)) >= 1
    assert abs(len(made.validation) - validation * sum(counts)) <= 0.5 + 1e-6


@pytest.mark.parametrize(("settings", "least"), [({}, 10), ({"min_examples": 60}, 60)])
def test_small_clients_are_topped_up(settings, least):
    made = split(CIFAR, clients=500, beta=0.05, **settings)
    assert min(map(len, made.clients)) == least
    assert np.array_equal(everything(made), np.arange(50000))


@pytest.mark.parametrize("beta", [0.2, 1, 10])
def test_a_class_is_shared_out_by_the_dirichlet_law(beta):
    # Nobody is full at the first class. A share's variance is (N - 1) / (N² (N beta + 1)).
    shares = [
        class_counts(CIFAR, split(CIFAR, clients=100, beta=beta, seed=seed))[:, 0] / 4980
        for seed in range(8)
    ]
    assert np.var(shares) == pytest.approx(99 / (100**2 * (100 * beta + 1)), rel=0.25)


def test_a_full_client_gets_no_later_class():
    counts = class_counts(CIFAR, split(CIFAR, clients=50, beta=0.2, min_examples=1))
    full_before = (counts.cumsum(1) - counts) >= 49800 / 50
    assert full_before.any()
    assert not counts[full_before].any()


def test_uneven_has_skewed_sizes_and_plain_labels():
    counts = class_counts(CIFAR, split(CIFAR, clients=20, beta=0.5, partition="uneven"))
    sizes = counts.sum(1)
    assert sizes.max() > 2 * sizes.min()
    assert np.abs(counts / sizes[:, None] - 0.1).max() < 0.05


def test_only_the_seed_and_the_partition_settings_matter():
    one, other = split(CIFAR), split(CIFAR, defense="fedgram", attack="lie", lr=1)
    assert all(map(np.array_equal, one.clients, other.clients))
    assert not np.array_equal(one.clients[0], split(CIFAR, seed=1).clients[0])


def test_every_prefix_of_the_pool_is_balanced():
    pool = split(CIFAR).pool
    held = np.eye(10)[CIFAR.train.y[pool]].cumsum(0)
    assert len(pool) == 200
    assert (held.max(1) - held.min(1)).max() == 1


def test_the_pool_has_every_class_and_spares_rare_ones():
    dataset = labelled([900, 20, 2])
    pool = split(dataset, clients=5).pool
    assert np.bincount(dataset.train.y[pool]).tolist() == [180, 4, 1]
    assert len(split(dataset, clients=5, server_pool=1).pool) == 3


def test_auxiliary_sets_are_nested_parts_of_the_pool():
    made = split(CIFAR)
    sets = [make_auxiliary(CIFAR, made, resolve({"coverage": c})) for c in (1, "50%", 0.3)]
    assert [len(set(CIFAR.train.y[held])) for held in sets] == [10, 5, 3] == list(map(len, sets))
    assert set(sets[2]) < set(sets[1]) < set(sets[0]) < set(made.pool)
    with pytest.raises(InputError, match="at least 2"):
        make_auxiliary(CIFAR, made, resolve({"coverage": 0.1}))


def test_withheld_images_go_to_nobody_and_move_nothing_else():
    settings = resolve({"dataset": "cifar10", "attack": "semantic", "server_pool": 5000})
    hidden = set(settings.attack.withheld())
    plain, made = split(CIFAR, server_pool=5000), make_partition(CIFAR, settings)
    assert hidden & set(plain.pool)
    assert set(everything(made)) == set(range(50000)) - hidden
    assert [set(held) - hidden for held in plain.clients] == list(map(set, made.clients))
    assert len(set(CIFAR.train.y[made.pool[:10]])) == 10


def test_natural_clients_keep_their_own_examples():
    owners = np.concatenate([np.arange(30), np.zeros(70, int)])
    made = split(labelled([50, 50], owners), partition="natural", clients=30, validation=0.3)
    assert [set(owners[held]) for held in made.clients] == [{client} for client in range(30)]


@pytest.mark.parametrize(
    ("counts", "settings", "message"),
    [
        ([50, 50], {"clients": 90}, "only 80 training examples"),
        ([50, 50], {"clients": 10, "min_examples": 9}, "Lower min_examples"),
        ([50, 50], {"partition": "natural"}, "names no clients"),
        ([100], {"clients": 2}, "one class"),
        ([50, 50], {"clients": 50, "partition": "shards"}, "Lower shards_per_client"),
    ],
)
def test_impossible_partitions(counts, settings, message):
    with pytest.raises(InputError, match=message):
        split(labelled(counts), **settings)


@pytest.mark.parametrize("each", [1, 2, 5])
def test_a_client_holds_whole_shards_of_one_class(each):
    # 4,980 examples of a class are left, so no shard straddles two classes.
    made = split(CIFAR, clients=20, partition="shards", shards_per_client=each)
    counts, shard = class_counts(CIFAR, made), 49800 // (20 * each)
    assert not (counts % shard).any()
    assert (counts.sum(1) == each * shard).all()
    assert (counts > 0).sum(1).max() > each / 2


@pytest.mark.parametrize("similarity", [0, 0.1, 0.5, 1])
def test_sorted_mixes_a_block_of_one_class_with_an_iid_share(similarity):
    counts = class_counts(
        CIFAR, split(CIFAR, clients=10, partition="sorted", similarity=similarity)
    )
    assert counts / 4980 == pytest.approx((1 - similarity) * np.eye(10) + similarity / 10, abs=0.03)


@given(
    counts=st.lists(st.integers(60, 300), min_size=2, max_size=6),
    clients=st.integers(1, 30),
    each=st.integers(1, 3),
    similarity=st.floats(0, 1),
)
def test_blocks_are_of_equal_size_and_hold_everything(counts, clients, each, similarity):
    for spread, settings in (
        (each, {"partition": "shards", "shards_per_client": each}),
        (1, {"partition": "sorted", "similarity": similarity}),
    ):
        made = split(labelled(counts), clients=clients, **settings)
        assert np.array_equal(everything(made), np.arange(sum(counts)))
        assert np.ptp([len(held) for held in made.clients]) <= spread


@pytest.mark.parametrize("kind", ["sorted", "shards", "dirichlet", "iid"])
def test_pooled_attackers_sample_what_the_honest_clients_hold(kind):
    settings = resolve(
        {"clients": 25, "malicious": 0.2, "partition": kind, "attacker_data": "pooled"}
    )
    made, hostile = make_partition(CIFAR, settings), attackers(settings)
    honest = [held for client, held in enumerate(made.clients) if client not in hostile]
    alone = split(CIFAR, clients=20, partition=kind).clients
    assert len(honest) == 20
    assert all(map(np.array_equal, honest, alone))
    for client in hostile:
        assert len(set(made.clients[client]) & set(np.concatenate(honest))) == 49800 / 20
    assert class_counts(CIFAR, made)[hostile] / 2490 == pytest.approx(0.1, abs=0.03)
    assert len({made.clients[client].tobytes() for client in hostile}) == 5


def test_a_pooled_partition_can_be_drawn(tmp_path):
    made = split(CIFAR, clients=25, partition="sorted", attacker_data="pooled")
    plot_partition(CIFAR, made, "pooled", tmp_path / "p.svg")
    assert "pooled" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize("bias", [0, 0.1, 0.5, 1])
def test_an_example_joins_the_group_of_its_class_with_the_chance_bias(bias):
    made = split(CIFAR, clients=25, partition="groups", group_bias=bias)
    assert np.array_equal(everything(made), np.arange(50_000))
    counts = class_counts(CIFAR, made)
    by_group = np.stack([counts[group::10].sum(0) for group in range(10)])
    expected = np.where(np.eye(10), bias, (1 - bias) / 9)
    # A class has 4,980 examples, so 0.03 is over four standard deviations of any share.
    np.testing.assert_allclose(by_group / by_group.sum(0), expected, atol=0.03)
    assert all(np.ptp(counts[group::10].sum(1)) <= 1 for group in range(10))


def test_groups_need_a_client_for_each_class_and_their_own_partition():
    with pytest.raises(InputError, match="a client for each of the 10 classes"):
        split(CIFAR, clients=9, partition="groups")
    with pytest.raises(InputError, match="group_bias belongs to partition groups"):
        resolve({"group_bias": 0.7})
