"""Federated learning as a plain loop over state dicts. It shares only its draws with the engine."""

import copy
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F

import fl
from fl import data
from fl.engine.data.federation import Federation
from fl.engine.round import RoundSampler
from fl.models.building import build_network
from fl.models.network import copied
from fl.store.identity import Cell

CPU = torch.device("cpu")


class Textbook:
    def __init__(self, settings):
        s = self.settings = Cell.of(settings).settings
        self.dataset = data.load(s.dataset, s)
        self.federation = Federation(s, self.dataset, CPU, None)
        self.sampler = RoundSampler(s, self.federation, CPU)
        module = build_network(s.model, self.dataset.shape, self.dataset.classes, s.seed).module
        for parameter in module.parameters():
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        self.model = module

    def rounds(self):
        """Each round's (client, whether it attacks, batches)."""
        for t in range(1, self.settings.rounds + 1):
            drawn = self.sampler.draw(t)
            yield list(zip(drawn.clients.tolist(), drawn.malicious, drawn.schedules, strict=True))

    def state(self):
        return copy.deepcopy(self.model.state_dict())

    def batch(self, index):
        x, y = self.federation.train.batch(index)
        return x.clone(memory_format=torch.contiguous_format), y

    def loaded(self, state):
        model = copied(self.model)
        model.load_state_dict(state)
        return model

    def train(self, state, schedule, logits=lambda output: output):
        """The state dict after a client's steps from `state`."""
        s, model = self.settings, self.loaded(state).train()
        kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
        optimizer = kinds[s.optimizer](model.parameters(), s.lr, weight_decay=s.weight_decay)
        torch.manual_seed(schedule.seed)
        for index in schedule.index:
            x, y = self.batch(index)
            loss = F.cross_entropy(logits(model(x)), y)
            for name, parameter in model.named_parameters() if s.proximal else ():
                loss = loss + s.proximal / 2 * (parameter - state[name]).square().sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return model.state_dict()


def vector(state):
    return torch.cat([value.reshape(-1).double() for value in state.values()])


def as_state(values, like):
    """Integers are truncated, as `load_state_dict` does it."""
    parts = values.split([value.numel() for value in like.values()])
    return {
        k: part.view(v.shape).to(v.dtype) for (k, v), part in zip(like.items(), parts, strict=True)
    }


def run(settings):
    """The engine's result, and its final state dict."""
    with TemporaryDirectory() as out:
        return fl.run(**settings, out=out), torch.load(Path(out, "weights.pt"), weights_only=True)


def assert_moved_alike(got, want, first, tolerance=2e-3):
    """Compares the change from the first state, for parameters and statistics apart."""
    for statistics in (False, True):
        names = [n for n in first if ("running" in n) == statistics and "num_batches" not in n]
        if names:
            a, b, start = (vector({n: state[n] for n in names}) for state in (got, want, first))
            assert (a - b).norm() <= tolerance / (10 if statistics else 1) * (b - start).norm()
