"""No chunk changes a client's random draws."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch import nn

import fl
from fl.engine.hardware import configured
from fl.models.dropout import ClientDropout, as_keys
from fl.models.network import Network
from fl.models.training.local import Batch, LocalTraining
from fl.models.training.stacked import Stacked


def masks(seeds, step, p, shape=(32, 8, 12, 12), dropout=F.dropout):
    """Of two layers, as (layer, client, ...)."""
    x = torch.ones(shape[0], len(seeds) * shape[1], *shape[2:])
    with ClientDropout(as_keys(seeds), torch.tensor(step), axis=1):
        layers = torch.stack([dropout(x, p), dropout(x, p)])
    return layers.unflatten(2, (len(seeds), -1)).movedim(2, 1)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_masks_are_independent_coin_flips(p):
    values = torch.stack([masks([0, 1, 2], step, p) for step in (0, 1)])
    assert values.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    dropped = (values == 0).numpy()
    assert stats.binomtest(int(dropped.sum()), dropped.size, p).pvalue > 1e-3
    for axis in range(dropped.ndim):  # Steps, layers, clients, examples, channels, rows, columns.
        a, b = (np.moveaxis(dropped, axis, 0)[part].ravel() for part in (np.s_[1:], np.s_[:-1]))
        assert stats.pearsonr(a * 1.0, b * 1.0).pvalue > 1e-4


def test_dropout2d_drops_whole_channels():
    values = masks([5, 6], 0, 0.5, dropout=F.dropout2d).flatten(-2)
    assert torch.equal(values.amin(-1), values.amax(-1))
    assert 0.4 < (values == 0).float().mean() < 0.6


class Net(nn.Module):
    stackable = True

    def __init__(self, noise):
        super().__init__()
        self.hidden, self.head, self.noise = nn.Linear(4, 16), nn.Linear(16, 3), noise

    def forward(self, x):
        x = self.hidden(x)
        return self.head(self.noise(x) if self.training else x)


def in_place(x):
    F.dropout(x, 0.5, inplace=True)
    return x


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("noise", "chunk"), [(nn.Dropout(), 5), (in_place, 5), (lambda x: x + torch.randn_like(x), 1)]
)
def test_the_chunk_changes_no_draw(noise, chunk):
    torch.manual_seed(0)
    network, x = Network(Net(noise).cuda(), input_shape=(4,), classes=3), torch.randn(6, 4).cuda()
    examples = torch.arange(6).cuda().expand(2, 5, 6)
    task = LocalTraining(
        network.weights(),
        x.new_zeros(5, 0),
        lr=0.1,
        batches=Batch(examples, examples % 3),
        steps=[2] * 5,
        seeds=[11, 12, 13, 14, 11],
        inputs=lambda index, _: x[index],
    )
    with configured(x.device, 1):
        whole = Stacked(network, 5 * 6)
        rows = whole.train(task)[0]
        torch.testing.assert_close(Stacked(network, 2 * 6).train(task)[0], rows)
        turned = whole.train(replace(task, seeds=task.seeds[::-1]))[0]
    torch.testing.assert_close(turned, rows.flip(0))
    assert whole.chunk == chunk and not torch.allclose(rows[0], rows[1], atol=1e-3)


def test_nor_does_it_on_a_cpu(tiny):
    cell = tiny | {"model": "lenet", "engine": "stacked"}
    assert fl.run(**cell, chunk=3).weights_sha256 == fl.run(**cell).weights_sha256
