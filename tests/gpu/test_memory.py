"""What else is on the card changes no result, and loses no work."""

import gc
import json

import pytest
import torch

import fl
from tests.engine.conftest import stop
from tests.gpu.cells import assert_near, attack, simulate

__all__ = ["stop"]

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("first", "second"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")], ids=str
)
@pytest.mark.parametrize(
    ("name", "defense"), [("adaptive", "gauntlet"), ("poisonedfl", "centered_clipping")]
)
def test_a_cell_resumes_on_either_device(small, name, defense, first, second, stop, tmp_path):
    cell = small | {"attack": attack(name), "defense": defense, "rounds": 4}
    stop(cell | {"device": first}, tmp_path, after=2)
    got, want = fl.run(**cell | {"device": second}, out=tmp_path), fl.run(**cell)
    assert "resumes after round 2" in (tmp_path / "log.txt").read_text()
    assert first != second or got.weights_sha256 == want.weights_sha256
    torch.testing.assert_close(got.model.cpu().state_dict(), want.model.cpu().state_dict())


def test_a_full_card_does_not_cost_the_checkpoint(card, small, stop, tmp_path, monkeypatch):
    cell, load = small | {"rounds": 4, "worker_momentum": 0.9}, torch.load
    stop(cell, tmp_path, after=2)

    def with_no_memory(*given, **options):
        with monkeypatch.context() as patch:
            patch.setattr(card.memory, "size", 0)
            return load(*given, **options)

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(torch, "load", with_no_memory)
        fl.run(**cell, out=tmp_path)
    rows = []
    fl.run(**cell, out=tmp_path, on_round=rows.append)
    assert [row["round"] for row in rows] == [3, 4]


DROPOUT = {"dataset": "digits", "model": "lenet", "clients": 12, "per_round": 12, "batch_size": 32}


def test_free_memory_sets_the_chunk_but_not_the_dropout(card, small, tmp_path, monkeypatch):
    roomy = fl.run(**small | DROPOUT, out=tmp_path / "roomy")
    monkeypatch.setattr(card.memory, "size", card.memory.used + 80 * 2**20)
    tight = fl.run(**small | DROPOUT, out=tmp_path / "tight")
    results = (json.loads((tmp_path / n / "result.json").read_text()) for n in ("roomy", "tight"))
    chunks = [result["environment"]["chunk"] for result in results]
    assert chunks[0] == 12 > chunks[1]
    torch.testing.assert_close(tight.model.state_dict(), roomy.model.state_dict())


def test_a_graph_does_not_change_the_dropout(small):
    cell = small | DROPOUT | {"attack": attack("trigger", mode="pgd"), "batch_size": 4}
    assert_near(simulate(cell)[1], simulate(cell | {"graph": False})[1], 0)


def test_all_graphs_share_one_pool(card, small):
    cell = small | {"attack": attack("trigger", mode="pgd"), "attackers": "share", "rounds": 6}
    cell |= {"dataset": "digits", "clients": 40, "per_round": 14, "model": "mlp"}
    simulation, _ = simulate(cell)
    graphs = [slots.graph for slots in simulation.clients.engine._recorded.values()]
    (pool,) = {graph.memory for graph in graphs}
    assert len(graphs) >= 3 and len(pool.sizes) == 1


@pytest.mark.parametrize("given", [{}, {"attack": attack("adaptive"), "defense": "fltrust"}])
def test_a_finished_cell_frees_its_graphs(card, small, given):
    gc.disable()
    try:
        fl.run(**small | given)
        assert not card.graphs
    finally:
        gc.enable()


def test_no_graph_is_collected_during_a_capture(card, small, monkeypatch):
    monkeypatch.setattr(card, "collects", True)
    record = torch.cuda.graph

    def with_garbage(*given, **options):
        garbage = [torch.cuda.CUDAGraph()]
        garbage.append(garbage)
        return record(*given, **options)

    monkeypatch.setattr(torch.cuda, "graph", with_garbage)
    assert simulate(small)[0].paths.graph.used and gc.isenabled()
