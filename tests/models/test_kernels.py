"""The Triton kernels against PyTorch in float64: on a GPU, or else in Triton's interpreter."""

import os

import pytest
import torch
import torch.nn.functional as F

GPU = torch.cuda.is_available()
pytest.importorskip("triton", reason="this build of PyTorch comes without Triton")

from fl.models.kernels import conv, inference, norm  # noqa: E402

DEVICE, DTYPE, TOLERANCE = ("cuda", torch.bfloat16, 1e-2) if GPU else ("cpu", torch.float32, 1e-5)
BATCH = 2 if os.environ.get("TRITON_INTERPRET") else 9
pytestmark = [pytest.mark.cuda] if GPU else []


def draw(*shape, dtype=DTYPE):
    return torch.randn(*shape, device=DEVICE).to(DTYPE).to(dtype).requires_grad_()


def assert_same_function(ours, reference, inputs):
    """Equal outputs and gradients."""
    doubles = [t.detach().double().requires_grad_() for t in inputs]
    got, want = ours(*inputs), reference(*doubles)
    upstream = torch.randn_like(got)
    pairs = zip(
        (got, *torch.autograd.grad(got, inputs, upstream)),
        (want, *torch.autograd.grad(want, doubles, upstream.double())),
        strict=True,
    )
    for a, b in pairs:
        assert (a - b).norm() <= TOLERANCE * b.norm()


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "stride", "padding"),
    [
        (3, 16, 3, 1, 1),
        (16, 32, 3, 2, 1),
        (16, 32, 1, 2, 0),
        (32, 48, 3, 1, 0),
        (128, 256, 3, 1, 1),
    ],
)
def test_convolution(inputs, outputs, size, stride, padding):
    torch.manual_seed(0)
    k = 3 if inputs < 128 else 2
    tensors = [
        draw(BATCH, k * inputs, 7, 6),
        draw(k, outputs, inputs, size, size, dtype=torch.float32),
        draw(k * outputs),
    ]
    assert_same_function(
        lambda x, w, b: conv.grouped(x, w, b, stride, padding),
        lambda x, w, b: F.conv2d(x, w.flatten(0, 1), b, stride, padding, groups=k),
        tensors,
    )


@pytest.mark.parametrize(("relu", "joined"), [(True, True), (True, False), (False, False)])
def test_norm(relu, joined):
    torch.manual_seed(0)
    k, c = 5, 16
    stats = torch.rand(k, 3 * c, device=DEVICE) + 0.5
    mean, variance, _ = stats.split(c, dim=1)
    running = [mean.double().flatten(), variance.double().flatten()]

    def ours(x, flat, shortcut=None):
        return norm.fused(x, shortcut, *flat.split(c, dim=1), mean, variance, 0.1, 1e-5, relu)

    def reference(x, flat, shortcut=0):
        affine = (part.flatten() for part in flat.split(c, dim=1))
        y = F.batch_norm(x, *running, *affine, True, 0.1, 1e-5) + shortcut
        return y.relu() if relu else y

    shape = (BATCH, k * c, 7, 6)
    tensors = [draw(*shape) + 30, draw(k, 2 * c, dtype=torch.float32), draw(*shape)][: 2 + joined]
    assert_same_function(ours, reference, tensors)
    torch.testing.assert_close(mean.flatten(), running[0].float())
    torch.testing.assert_close(variance.flatten(), running[1].float())


@pytest.mark.parametrize("dtype", dict.fromkeys([DTYPE, torch.float32]), ids=str)
@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "stride", "padding", "normed"),
    [
        (3, 16, 3, 1, 1, True),
        (16, 32, 1, 2, 0, True),
        (24, 70, 3, 2, 1, True),
        (1, 6, 5, 1, 0, False),
    ],
)
def test_inference(inputs, outputs, size, stride, padding, normed, dtype):
    torch.manual_seed(0)
    k = 3
    x = draw(BATCH, k * inputs, 9, 8, dtype=dtype).detach()
    weight = draw(k, outputs, inputs, size, size, dtype=torch.float32).detach() / 4
    bias = draw(k * outputs, dtype=dtype).detach()
    want = F.conv2d(x.double(), weight.flatten(0, 1).double(), bias.double(), stride, padding, 1, k)
    rest = ()
    if normed:
        scale, shift, _ = torch.randn(k, 3 * outputs, device=DEVICE).split(outputs, 1)
        mean, variance = (torch.rand(k, 2 * outputs, device=DEVICE) + 0.5).split(outputs, 1)
        variance[1, 2] = -1
        shortcut = draw(*want.shape, dtype=dtype).detach()
        rest = shortcut, scale, shift, mean, variance, 1e-5, True
        a, b, m, v = (t.double().reshape(-1, 1, 1) for t in (scale, shift, mean, variance))
        want = ((want - m) / (v + 1e-5).sqrt() * a + b + shortcut).relu()
    got = inference.folded(x, weight, bias, stride, padding, *rest)
    assert torch.equal(got.isnan(), want.isnan()) and want.isnan().any() == normed
    tolerance = 1e-5 if dtype == torch.float32 else TOLERANCE
    assert (got - want).nan_to_num().norm() <= tolerance * want.nan_to_num().norm()
