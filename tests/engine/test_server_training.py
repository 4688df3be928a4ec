"""The defenses for which the server trains on chosen examples of its pool."""

import pytest
import torch

import fl
from fl import data
from fl.engine.hardware import configured
from fl.engine.simulation import Simulation
from fl.settings.resolve import resolve

CPU = torch.device("cpu")


def test_server_only_takes_gradient_steps_on_the_servers_examples(tiny):
    settings = resolve(tiny | {"defense": "server_only", "batch_size": 100, "local_steps": 1})
    with configured(CPU, 1):
        simulation = Simulation(settings, data.load("digits", settings), CPU)
        x, y = (part[:100] for part in simulation.federation.pool_batch)
        start = simulation.state.weights.clone().requires_grad_()
        logits = simulation.network.differentiable(start, simulation.state.stats, x)
        (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, y), start)
        simulation.advance()
    torch.testing.assert_close(simulation.state.weights, start.detach() - 0.1 * gradient)


@pytest.mark.parametrize("protocol", ["standard", "authors"])
def test_no_client_has_any_effect_on_server_only(tiny, protocol):
    cell = tiny | {"model": "resnet8", "defense": "server_only", "protocol": protocol}
    plain, attacked = fl.run(**cell), fl.run(**cell, attack="bn_poison", beta=0.1)
    assert plain.weights_sha256 == attacked.weights_sha256
    assert plain.model.bn.running_mean.any()
    assert plain.metrics["server_examples"] == 100


def test_boba_keeps_honest_clients_that_hold_one_class_each(tiny):
    cell = tiny | {"clients": 30, "per_round": 30, "rounds": 1, "local_steps": 1, "batch_size": 40}
    result = fl.run(**cell, defense="boba", partition="sorted")
    assert result.metrics["server_examples"] == 100 and result.metrics["fpr"] == 0
