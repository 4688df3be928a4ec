"""Uploads and the server's state, against sizes that follow from the model's state dict."""

import pytest
import torch

import fl

MB = 2**20


def size_of(result):
    return sum(4 * parameter.numel() for parameter in result.model.parameters()) / MB


def test_only_the_clients_that_answer_upload(tiny):
    result = fl.run(**tiny | {"rounds": 4}, client_dropout=0.4)
    answered = 8 - result.rounds.dropped_out.mean()
    assert answered < 8 and result.metrics["upload_mb"] == pytest.approx(answered * size_of(result))
    assert result.metrics["server_state_mb"] == 0


@pytest.mark.parametrize("vector", ["parameters", "state_dict"])
def test_batchnorm_statistics_are_uploaded_too(tiny, vector):
    result = fl.run(**tiny | {"model": "resnet8", "rounds": 1}, update_vector=vector)
    sent = result.model.state_dict().values()
    count = sum(t.numel() for t in sent if t.is_floating_point() or vector == "state_dict")
    assert result.metrics["upload_mb"] == 8 * 4 * count / MB


def test_the_state_holds_the_defenses_memory_and_the_optimisers_moments(tiny):
    result = fl.run(**tiny, defense="centered_clipping", server_optimizer="adam")
    assert result.metrics["server_state_mb"] == 3 * size_of(result)


def test_a_state_that_was_discarded_counts_also_after_a_resume(tiny, tmp_path):
    @fl.register
    class Forgetful(fl.Defense):
        name = "forgetful_of_costs"

        def __call__(self, updates, server):
            server.memory["kept"] = [updates.rows.clone(), {7: 0.5}] if server.round == 1 else None
            if server.round == 1:  # One float32, and its two int64 indices.
                server.memory["kept"].append(torch.eye(1).to_sparse())
            return updates.mean()

    def stop(row):
        if row["round"] == 2:
            raise OSError

    cell = tiny | {"rounds": 3, "defense": "forgetful_of_costs", "out": tmp_path}
    with pytest.raises(OSError):
        fl.run(**cell, on_round=stop)
    result = fl.run(**cell)
    assert result.metrics["server_state_mb"] == 8 * size_of(result) + (8 + 20) / MB
