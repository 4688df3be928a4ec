"""The CPU kernel against PyTorch's own layers in float64."""

import copy
import subprocess

import pytest
import torch

import fl
from fl.models.architectures import Norm
from fl.models.kernels import cpu_norm
from fl.models.kernels.trial import compiler

pytestmark = pytest.mark.skipif(not compiler(), reason="there is no C compiler")


@pytest.fixture(params=["native", "portable"])
def build(request, monkeypatch):
    """Both halves of the source, whichever this CPU would take."""
    run = subprocess.run

    def portable(command, **options):
        return run([word for word in command if word != "-march=native"], **options)

    if request.param == "portable":
        monkeypatch.setattr(subprocess, "run", portable)
    cpu_norm.library.cache_clear()
    yield
    cpu_norm.library.cache_clear()


def layers(channels, relu):
    ours = Norm(channels, relu)
    with torch.no_grad():
        for tensor in (ours.weight, ours.bias, ours.running_mean):
            tensor.normal_()
        ours.running_var.uniform_(0.5, 2)
    plain = copy.deepcopy(ours).double()
    ours.cpu_kernel = True
    return ours, plain


def rounded(found, exact):
    torch.testing.assert_close(found.double(), exact, rtol=2**-8, atol=1e-4)


def test_it_is_the_exact_layer_rounded_once(build):
    torch.manual_seed(0)
    for shape in [(3, 16, 11, 9), (2, 48, 1, 1), (5, 32, 8, 8)]:
        for relu, added in [(True, True), (True, False), (False, False), (False, True)]:
            ours, plain = layers(shape[1], relu)
            x, shortcut, dy = torch.randn(3, *shape).bfloat16()
            given = [(x + 20).requires_grad_(), *([shortcut.requires_grad_()] if added else [])]
            wide = [tensor.detach().double().requires_grad_() for tensor in given]
            y, exact = ours(*given), plain(*wide)
            assert y.grad_fn.name() == "_FusedBackward"
            rounded(y, exact)
            found = torch.autograd.grad(y, [*given, *ours.parameters()], dy)
            wanted = torch.autograd.grad(exact, [*wide, *plain.parameters()], dy.double())
            for pair in zip([*found, *ours.buffers()], [*wanted, *plain.buffers()], strict=True):
                rounded(pair[0], pair[1].double())
            with torch.no_grad():
                rounded(ours.eval()(*given), plain.eval()(*wide))


def test_it_hides_no_nan(build):
    ours, _ = layers(16, relu=True)
    x = torch.randn(2, 16, 2, 2).bfloat16()
    x[0, 3, 0, 0] = torch.nan
    assert ours(x).isnan().any((0, 2, 3)).tolist() == [c == 3 for c in range(16)]
    ours.running_var[5] = -1
    with torch.no_grad():
        assert ours.eval()(x)[:, 5].isnan().all()


CELL = {"clients": 4, "rounds": 2, "precision": "bf16", "engine": "looped", "device": "cpu"}


def test_a_cell_learns_the_same_with_it():
    fused, plain = fl.run(**CELL), fl.run(**CELL, kernels=False)
    assert fused.weights_sha256 != plain.weights_sha256
    assert fused.weights_sha256 == fl.run(**CELL).weights_sha256
    assert list(fused.rounds.loss) == pytest.approx(list(plain.rounds.loss), rel=2e-3)


def test_a_cell_says_when_it_cannot_be_built(monkeypatch):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setattr(cpu_norm, "library", cpu_norm.library.__wrapped__)
    monkeypatch.setattr(cpu_norm, "fault", cpu_norm.fault.__wrapped__)
    result = fl.run(**CELL)
    assert any("without the CPU kernel" in remark for remark in result.remarks)
    assert result.weights_sha256 == fl.run(**CELL, kernels=False).weights_sha256
