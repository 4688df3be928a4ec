"""Times the round of a small cell against its bare arithmetic. Tuning and audits run thousands."""

from collections.abc import Callable
from importlib.util import find_spec

import torch

from fl.bench.peers import PEERS
from fl.bench.textbook import Textbook, pytorch_defaults
from fl.bench.workloads import NEVER, Bench, Section, interleaved
from fl.engine.simulation import Simulation

SMALL = {
    "dataset": "digits",
    "model": "small_mlp",
    "clients": 20,
    "local_steps": 2,
    "malicious": 0.2,
    "eval_every": NEVER,
}
_ROUNDS_A_TURN = 10


class BareRound:
    """A round of FedAvg on an MLP as batched products, with hand-written gradients.

    It samples no clients, records nothing and checks nothing, so no simulator can be faster.
    """

    def __init__(self, like: Simulation) -> None:
        s, train = like.settings, like.federation.train
        self._x, self._y = train.inputs(slice(None)).flatten(1), train.y
        self._shape, self._lr = (s.local_steps or 1, s.per_round, s.batch_size), s.lr
        self.tensors = [tensor.detach().clone() for tensor in like.network.module.parameters()]

    @torch.no_grad()
    def advance(self, batches: torch.Tensor | None = None) -> None:
        """`batches` has the (steps, clients, batch size) examples. By default they are random."""
        if batches is None:
            batches = torch.randint(len(self._y), self._shape, device=self._y.device)
        copies = [t.expand(batches.shape[1], *t.shape).clone() for t in self.tensors]
        layers = list(zip(copies[::2], copies[1::2], strict=True))
        for batch in batches:
            inputs = [self._x[batch]]
            for weight, bias in layers:
                out = torch.baddbmm(bias[:, None], inputs[-1], weight.mT)
                inputs.append(out if weight is layers[-1][0] else out.relu_())
            error = inputs.pop().softmax(2)
            error -= torch.nn.functional.one_hot(self._y[batch], error.shape[2])
            error *= self._lr / batch.shape[1]
            for weight, bias in layers[::-1]:
                x = inputs.pop()
                before = (error @ weight) * (x > 0) if inputs else error
                weight -= error.mT @ x
                bias -= error.sum(1)
                error = before
        self.tensors = [copy.mean(0) for copy in copies]


def rounds(bench: Bench) -> Section:
    """Milliseconds for a round of 20 clients, 2 steps and 3,466 parameters."""
    plain = bench.simulation(SMALL)
    searched = bench.simulation(SMALL, attack="adaptive", defense="nnm+trimmed_mean")
    works: dict[str, Callable[[], object]] = {
        "bare arithmetic": BareRound(plain).advance,
        "fedavg": plain.advance,
        "adaptive, nnm+trimmed_mean": searched.advance,
    }
    if find_spec("byzfl"):
        works["byzfl, fedavg"] = pytorch_defaults()(PEERS["byzfl"](Textbook(plain)))

    def turn(work: Callable[[], object]) -> Callable[[], object]:
        return lambda: [work() for _ in range(_ROUNDS_A_TURN)]

    times = interleaved({k: turn(w) for k, w in works.items()}, bench.device, 4 * bench.repeats)
    return {
        name: {"ms": 1000 * t / _ROUNDS_A_TURN, "times the bare": t / times["bare arithmetic"]}
        for name, t in times.items()
    }
