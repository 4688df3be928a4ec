"""Both engines against a textbook loop: a model copy and torch.optim for each client."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.utils import vector_to_parameters

from fl.attacks.base import View
from fl.data.examples import Examples
from fl.engine.data.batches import gather, schedule
from fl.engine.data.device import CROPS, DeviceDataset
from fl.engine.hardware import configured, pick_device
from fl.models.building import build_network
from fl.models.fast_paths import FastPaths
from fl.models.kernels.trial import compiler
from fl.models.training.graphs import Recorder
from fl.models.training.local import Batch, LocalTraining
from fl.models.training.looped import Looped
from fl.models.training.objectives import Objective, StackObjective, cross_entropies
from fl.models.training.optimizers import Optimizer
from fl.models.training.stacked import Stacked
from fl.store.identity import Cell
from tests.gpu.cells import KERNELS

ENGINES = ("looped", "stacked")
HOLDINGS = [
    np.arange(0, 1),
    np.arange(1, 14),
    np.arange(14, 20),
    np.arange(20, 24),
    np.arange(24, 33),
]
LR = 0.01
SGD, PLAIN = Optimizer(), StackObjective()
TORCH = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


class Lab:
    """Five clients with 1 to 13 examples, so their steps differ."""

    def __init__(self, model, device, side=8, dropout=False, **settings):
        self.device = pick_device(device)
        rng = np.random.default_rng(0)
        x = rng.integers(256, size=(33, side, side, 3), dtype=np.uint8)
        self.examples = Examples(x, rng.integers(10, size=33))
        self.dataset = DeviceDataset(self.examples, self.device)
        self.network = build_network(model, (3, side, side), 10, 0, self.device)
        for layer in self.network.module.modules():
            if isinstance(layer, torch.nn.Dropout) and not dropout:
                layer.p = 0
        self.module = copy.deepcopy(self.network.module)
        s = Cell.of({"local_epochs": 1, "batch_size": 6, **settings}).settings
        self.schedules = [schedule([held], rng, s) for held in HOLDINGS]
        self.task = LocalTraining(
            weights=self.network.weights(),
            stats=self.network.stats().repeat(5, 1),
            lr=LR,
            batches=gather(self.schedules, self.dataset),
            steps=[len(one.index) for one in self.schedules],
            seeds=[one.seed for one in self.schedules],
            inputs=self.dataset.inputs,
        )

    def engine(self, name, bf16=False, **paths):
        if name == "looped":
            return Looped(self.network, bf16)
        self.paths = FastPaths.of(**paths)
        return Stacked(self.network, 3 * 6, torch.bfloat16 if bf16 else torch.float32, self.paths)

    def train(self, name, optimizer=SGD, objective=PLAIN, **options):
        task = replace(self.task, optimizer=optimizer, objective=objective)
        given = tuple(1 - tensor for tensor in objective.given)
        other = replace(task, weights=-task.weights, objective=replace(objective, given=given))
        with configured(self.device, 1):
            engine = self.engine(name, **options)
            engine.train(other)  # Must leave nothing behind.
            trained = engine.train(task)
        assert name == "looped" or not self.paths.remarks
        return trained

    def textbook(self, chosen=SGD, penalty=0.0, project=None):
        rows, stats = [], []
        initial = self.task.weights.cpu().double()
        for one in self.schedules:
            model = copy.deepcopy(self.module).cpu().double()
            model.to(memory_format=torch.contiguous_format)
            options = {"momentum": chosen.momentum} if chosen.name == "sgd" else {}
            optimizer = TORCH[chosen.name](
                model.parameters(), LR, weight_decay=chosen.weight_decay, **options
            )

            def moved(model=model):
                return torch.cat([p.reshape(-1) for p in model.parameters()]) - initial

            for index in one.index:
                x = torch.tensor(self.examples.x[index]).permute(0, 3, 1, 2).double() / 255
                loss = F.cross_entropy(model(x.contiguous()), torch.tensor(self.examples.y[index]))
                optimizer.zero_grad()
                (loss + (penalty + chosen.proximal / 2) * moved().square().sum()).backward()
                optimizer.step()
                if project:
                    vector_to_parameters(initial + project(moved().detach()), model.parameters())
            rows.append(moved().detach())
            running = [b for name, b in model.named_buffers() if "running" in name]
            stats.append(torch.cat([torch.zeros(0), *running]))
        return torch.stack(rows), torch.stack(stats)


def assert_rows_close(got, want, tolerance):
    for a, b in zip(got, want, strict=True):
        a, b = a.cpu().double(), b.cpu().double()
        assert ((a - b).norm(dim=1) <= tolerance * b.norm(dim=1)).all()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("sgd", [SGD, Optimizer("sgd", 0.9, 0.05)], ids=["plain", "momentum"])
@pytest.mark.parametrize("model", ["resnet8", "lenet", "mlp", "logistic"])
def test_engines_match_the_textbook(model, sgd, engine, device):
    lab = Lab(model, device)
    assert lab.task.steps == [1, 3, 1, 1, 2]
    assert_rows_close(lab.train(engine, sgd), lab.textbook(sgd), 1e-3)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "optimizer",
    [
        Optimizer("adam"),
        Optimizer("adam", weight_decay=0.5),
        Optimizer("adamw", weight_decay=5.0),
        Optimizer("adamw", weight_decay=0.1, proximal=3.0),
        Optimizer("sgd", 0.5, proximal=30.0),
    ],
    ids=str,
)
def test_optimizers_match_torchs(optimizer, engine, device):
    lab = Lab("mlp", device)
    assert_rows_close(lab.train(engine, optimizer), lab.textbook(optimizer), 2e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["vgg9", "resnet18"])
def test_large_models_stack(model):
    lab = Lab(model, "cuda", side=32, local_epochs=None, local_steps=1)
    assert_rows_close(lab.train("stacked"), lab.train("looped"), 2e-2)
    fast = lab.train("stacked", bf16=True, kernels=KERNELS, graph=True)
    assert_rows_close(fast, lab.train("looped"), 0.5)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("model", ["resnet8", "lenet"])
def test_bf16_stays_near_float32(model, engine, device):
    lab = Lab(model, device, side=16)
    gpu = device == "cuda"
    rows, stats = lab.train(engine, bf16=True, kernels=gpu and KERNELS, graph=gpu)
    assert rows.dtype == stats.dtype == torch.float32
    assert_rows_close((rows, stats), lab.textbook(), 0.25)


def built_in_objective(lab, attack):
    view = View(2, 5, lab.network, lab.task.weights, lab.task.stats[0], None, 0)
    view.memory["change"] = lab.task.weights
    return Cell.of({"attack": attack}).settings.attack.objective(view) or PLAIN


ATTACKS = [
    "none",
    "uniformity",
    {"name": "dynamic_label_flip", "surrogate": "local"},
    {"name": "trigger", "mode": "smp"},
    {"name": "neurotoxin", "mode": "pgd", "radius": 0.05},
]


@pytest.mark.cuda
@pytest.mark.parametrize("attack", ATTACKS, ids=str)
@pytest.mark.parametrize(
    "optimizer", [Optimizer("sgd", 0.9, 1e-4), Optimizer("adamw", 0, 0.1, 0.1)]
)
@pytest.mark.parametrize(("model", "bf16"), [("resnet8", True), ("lenet", True), ("lenet", False)])
def test_graph_replay_equals_eager(model, bf16, optimizer, attack):
    lab = Lab(model, "cuda", side=16, dropout=True, augment=True)
    asked = "stacked", optimizer, built_in_objective(lab, attack)
    options = {"bf16": bf16, "kernels": bf16 and KERNELS}
    replayed = lab.train(*asked, **options, graph=True)
    assert_rows_close(replayed, lab.train(*asked, **options), 0)


@pytest.mark.parametrize("attack", ATTACKS, ids=str)
def test_the_stacked_path_never_reads_a_value(attack):
    """Fake tensors have no values, so a host sync or a data-dependent shape raises."""
    lab = Lab("resnet8", "cpu", augment=True, local_epochs=None, local_steps=1)
    engine, objective = Stacked(lab.network, 30), built_in_objective(lab, attack)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        task = replace(
            lab.task,
            weights=mode.from_tensor(lab.task.weights),
            stats=mode.from_tensor(lab.task.stats),
            batches=Batch(*map(mode.from_tensor, lab.task.batches)),
            optimizer=Optimizer("adamw", 0, 0.1, 0.1)
            if attack == "none"
            else Optimizer("sgd", 0.9),
            objective=replace(objective, given=tuple(map(mode.from_tensor, objective.given))),
        )
        assert engine.train(task)[0].shape == (5, lab.network.size)


@pytest.mark.cuda
def test_a_recorded_step_serves_later_rounds(monkeypatch):
    recordings, record = [], Recorder.record
    monkeypatch.setattr(Recorder, "record", lambda *given: recordings.append(1) or record(*given))
    lab = Lab("mlp", "cuda")
    asked = "stacked", Optimizer("adam", proximal=1.0), built_in_objective(lab, ATTACKS[-1])
    assert_rows_close(lab.train(*asked, graph=True), lab.train(*asked), 0)
    assert len(recordings) == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stacks_loss_and_projection(engine, device):
    lab = Lab("mlp", device)
    mask = (torch.arange(lab.network.size) % 3 > 0).float()
    objective = StackObjective(
        lambda s: cross_entropies(s.logits, s.labels).mean(1) + 9 * s.update().square().sum(1),
        lambda updates, step, steps, free: F.normalize(updates * free) / 50,
        (mask.to(lab.device),),
    )
    want = lab.textbook(penalty=9, project=lambda update: F.normalize(update * mask, dim=0) / 50)
    assert_rows_close(lab.train(engine, objective=objective), want, 1e-3)


def test_one_clients_loss_and_projection():
    lab, calls = Lab("mlp", "cpu"), []

    def in_place(update, step, steps):
        calls.append((step, steps))
        return update.clamp_(-1e-4, 1e-4)

    objective = Objective(
        lambda s: F.cross_entropy(s.logits, s.labels) + 9 * s.update().square().sum(), in_place
    )
    want = lab.textbook(penalty=9, project=lambda update: update.clamp(-1e-4, 1e-4))
    assert_rows_close(lab.train("looped", objective=objective.for_one()), want, 1e-3)
    assert calls[:4] == [(0, 1), (0, 3), (1, 3), (2, 3)]


def test_batches_are_full_passes():
    s = Cell.of({"local_steps": 5, "batch_size": 4}).settings
    index = schedule([np.arange(10, 17), np.arange(3)], np.random.default_rng(0), s).index
    assert index.shape == (5, 8)
    first, second = index[:, :4].ravel()[:14].reshape(2, 7)
    assert sorted(first) == sorted(second) == list(range(10, 17))
    assert list(first) != list(second)
    assert set(index[:, 4:].ravel()) == {0, 1, 2}


def test_augmentation_is_every_padded_crop_and_flip_then_normalisation():
    image = np.random.default_rng(0).integers(1, 256, size=(1, 10, 12, 3), dtype=np.uint8)
    mean, deviation = np.array([0.1, 0.2, 0.3]), np.array([0.5, 0.25, 2.0])
    dataset = DeviceDataset(
        Examples(image, np.zeros(1, int)), torch.device("cpu"), (mean, deviation)
    )
    got = dataset.inputs(torch.zeros(CROPS, dtype=torch.long), torch.arange(CROPS))
    padded = np.pad(image[0], ((4, 4), (4, 4), (0, 0)))
    want = [
        (padded[top : top + 10, left : left + 12][:, ::flip] / 255 - mean) / deviation
        for top in range(9)
        for left in range(9)
        for flip in (1, -1)
    ]
    np.testing.assert_allclose(got.movedim(1, -1), want, atol=1e-5)


@pytest.mark.skipif(not compiler(), reason="there is no C compiler")
def test_the_cpu_kernel_leaves_a_loss_its_second_derivative():
    lab = Lab("resnet8", "cpu")

    def penalised(step):
        loss = F.cross_entropy(step.logits, step.labels)
        gradients = torch.autograd.grad(loss, lab.network.parameters, create_graph=True)
        return loss + sum(gradient.square().sum() for gradient in gradients)

    task = replace(lab.task, objective=Objective(penalised).for_one())
    plain = Looped(lab.network, True).train(task)[0]
    assert torch.equal(Looped(lab.network, True, cpu_kernel=True).train(task)[0], plain)
