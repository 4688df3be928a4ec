"""Every method and most settings give on the card what they give on the CPU."""

import socket

import pytest

import fl
from fl.settings import registry
from tests.cheap import cheap
from tests.gpu.cells import assert_agrees_with_the_cpu, assert_near, attack, simulate

pytestmark = pytest.mark.cuda


def built_in(role):
    return [entry.name for entry in registry.entries(role) if not entry.plugin]


@pytest.mark.parametrize("name", built_in("attack"))
def test_attack(small, name):
    assert_agrees_with_the_cpu(small | {"attack": attack(name), "defense": "fedavg"})


@pytest.mark.parametrize("name", [name for name in built_in("defense") if name != "chain"])
def test_defense(small, name):
    whole = registry.lookup("defense", name).value.kind == "reduce"
    defense = cheap(name if whole else f"{name}+fedavg")
    given = {"attack": "lie", "defense": defense, "clients": 7, "seed": 1}
    assert_agrees_with_the_cpu(small | given)


SETTINGS = [
    {"optimizer": "adam", "lr": 1e-3},
    {"optimizer": "adamw", "lr": 1e-3, "weight_decay": 0.1, "proximal": 0.1},
    {"momentum": 0.9, "weight_decay": 0.01, "augment": True, "normalize": True},
    {"chunk": 3},
    {"engine": "looped"},
    {"graph": False},
    {"local_steps": None, "local_epochs": 1, "partition": "dirichlet", "weighting": "size"}
    | {"defense": "fedavg"},
    {"worker_momentum": 0.9, "client_dropout": 0.3, "attackers": "share", "knowledge": "own"}
    | {"rounds": 4},
    {"dp": {"clip": 0.1, "noise": 0.5}, "defense": "fedavg"},
    {"server_optimizer": {"name": "adam"}},
    {"update_vector": "state_dict", "client_buffers": "own"},
    {"update_vector": "state_dict", "attack": attack("adaptive", goal="loss")}
    | {"defense": "gauntlet"},
    {"attack": attack("adaptive"), "defense": "fedgram"},
    {"attack": attack("neurotoxin", mode="pgd"), "rounds": 4},
    {"attack": attack("poisonedfl", period=1), "rounds": 4},
    {"attack": attack("dynamic_label_flip", surrogate="local")},
    {"attack": attack("fang", form="paper")},
    *(
        {"attack": attack("trigger", mode=mode)}
        for mode in ("pgd", "smp", "replacement", "constrain_and_scale")
    ),
    *({"attack": attack("impostor", aim=aim), "defense": "gauntlet"} for aim in ("trend", "loss")),
    {"attack": "mole", "defense": "gauntlet"},
    {"attack": "burrow", "defense": "gauntlet"},
    {"attack": attack("mimic", warm_up=1), "rounds": 3},
    {"attack": attack("iba"), "rounds": 4},
    {"attack": attack("cerberus", twin=True)},
    {"attack": "none", "watch": attack("a3fl")},
    {"defense": {"name": "fldetector", "start": 1, "window": 2}, "clients": 7, "rounds": 7},
    {"attack": {"name": "gaussian", "sigma": 1e38}, "defense": "krum"},
    {"protocol": "authors", "defense": "xmam", "lr_decay": 1},
]


@pytest.mark.parametrize("given", SETTINGS, ids=lambda given: str(given)[:60])
def test_settings(small, given):
    assert_agrees_with_the_cpu(small | {"attack": "lie", "defense": "median"} | given)


@pytest.mark.parametrize("name", ["uniformity", "trigger", "adaptive_backdoor", "chameleon", "iba"])
def test_attacks_that_train_in_bf16(small, name):
    given = {"attack": attack(name), "defense": "fedavg", "precision": "bf16"}
    assert_agrees_with_the_cpu(small | given, 0.3)


def test_every_fast_path_at_once(small):
    given = small | {"attack": "none", "defense": "fedgram", "clients": 4, "per_round": 4}
    given |= {"rounds": 1, "local_steps": 1}
    simulation, got = simulate(given | {"precision": "bf16", "kernels": True})
    assert all(path.used for path in simulation.paths), simulation.paths.remarks
    assert_near(got, simulate(given, "cpu")[1], 0.1)


@pytest.mark.parametrize(
    "given",
    [
        {"defense": "xmam"},
        {"defense": {"name": "roni", "examples": 3}, "update_vector": "state_dict"},
    ],
    ids=str,
)
def test_other_defenses_screen_with_the_kernel(small, given):
    few = {"clients": 4, "per_round": 4, "rounds": 1, "attack": "lie", "kernels": True}
    assert assert_agrees_with_the_cpu(small | few | given).paths.screening.used


def test_records_and_pretraining(small):
    record = ["client_accuracy", "gram_scores", "slous", "update_pca", "lambda_path", "classes"]
    given = small | {"attack": "trigger", "record": record, "client_dropout": 0.2}
    given |= {"init_from": {"rounds": 1}}
    got, want = fl.run(**given), fl.run(**given | {"device": "cpu"})
    assert got.rounds.loss.iloc[-1] == pytest.approx(want.rounds.loss.iloc[-1], rel=1e-4)


LORA = {"finetune": "lora", "lora_rank": 2}


@pytest.mark.parametrize("kind", ["text", "images"])
@pytest.mark.parametrize(
    "given",
    [
        LORA,
        LORA | {"engine": "stacked"},
        LORA | {"engine": "stacked", "precision": "bf16"},
        {"finetune": "head", "defense": "xmam"},
        {"finetune": "all", "attack": "trigger", "precision": "bf16"},
    ],
    ids=str,
)
def test_pretrained_models_with_no_network(small, kind, given, tmp_path, monkeypatch):
    pytest.importorskip("peft")
    from tests.models import pretrained as made

    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: asked.append(address) or [])
    if kind == "text":
        model = {"dataset": made.save_reviews(tmp_path / "reviews.tsv"), "text_column": "sentence"}
        model["model"] = made.save_bert(tmp_path / "bert")
    else:
        model = {"model": made.save_resnet(tmp_path / "resnet")}
    cell = small | {"engine": "looped", "attack": "lie", "defense": "fedgram"} | model | given
    assert_agrees_with_the_cpu(cell, 0.4 if "precision" in given else 1e-3)
    assert not asked
