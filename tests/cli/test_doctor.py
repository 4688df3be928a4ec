"""No GPU is needed: PyTorch's answers about the card, and nvidia-smi, are fakes."""

import os
from pathlib import Path

import pytest
import torch

import fl
from fl import data
from fl.cli.doctor import command as doctor
from fl.engine import cuda_compatibility, hardware
from fl.engine.preflight import network_for
from fl.errors import InputError
from fl.settings.resolve import resolve
from fl.studies.study import read_study

CUDA = torch.device("cuda", 0)
CU130 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
SMOKE = Path(__file__).parents[2] / "config" / "studies" / "smoke.yaml"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with a CUDA 13 build of PyTorch, and the card that the test names."""

    def equip(name, capability, driver, gib=80):
        smi = tmp_path / "nvidia-smi"
        smi.write_text(f"#!/bin/sh\necho '{name}, {driver}.54.03, {capability / 10}'\n")
        smi.chmod(0o755)
        answers = {
            "is_available": driver >= 580,
            "device_count": 1,
            "get_device_capability": divmod(capability, 10),
            "get_device_name": name,
            "get_arch_list": CU130,
            "mem_get_info": (gib * 2**30,) * 2,
            "memory_reserved": 0,
            "memory_allocated": 0,
        }
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(tmp_path)
    cuda_compatibility._listed_card.cache_clear()
    yield equip
    cuda_compatibility._listed_card.cache_clear()


@pytest.fixture(scope="module")
def smoke():
    (cell,) = read_study(SMOKE).cells
    digits = data.load("digits", cell.settings)
    cpu = torch.device("cpu")
    return cell.settings, network_for(cell.settings, digits.shape, digits.classes, cpu)


@pytest.mark.parametrize(
    ("capability", "driver", "built", "words"),
    [
        (70, 580, "13.0", "+cu126 --index-url https://download.pytorch.org/whl/cu126"),
        (80, 535, "13.0", "+cu126"),
        (80, 470, "13.0", "driver 525 or later"),
        (100, 570, "13.0", "driver 580 or later"),
        (120, 580, "12.6", "+cu130"),
        (90, 580, None, "+cu130"),
        (37, 470, "13.0", "another card"),
        (90, 580, "13.0", "suits both"),
    ],
)
def test_the_advice_fits_card_and_driver(capability, driver, built, words):
    assert words in cuda_compatibility.advice(
        cuda_compatibility.Card("card", driver, capability), built
    )


def test_a_card_without_code_in_this_build_is_refused_with_the_command(machine, capsys):
    machine("Tesla V100", 70, 580)
    with pytest.raises(InputError, match=r"V100.*pip install torch==[\d.]+\+cu126"):
        hardware.pick_device("auto")
    with pytest.raises(InputError, match="1 of the checks failed"):
        doctor()
    assert "+cu126" in capsys.readouterr().out
    machine("L40S", 89, 580)
    assert hardware.pick_device("auto") == CUDA


def test_an_old_driver_does_not_send_a_cell_to_the_cpu_in_silence(machine, tiny, monkeypatch):
    machine("A100", 80, 535)
    assert "Trained on the CPU" in fl.run(**tiny | {"device": "auto"}).remarks[-1]
    assert fl.run(**tiny).remarks == []
    with pytest.raises(InputError, match="cu126"):
        hardware.pick_device("cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.unusable_card() is None


def test_smoke_takes_the_papers_path(machine, smoke):
    machine("H100", 90, 580)
    choice = hardware.choose(*smoke, CUDA)
    assert (choice.engine, choice.precision) == ("stacked", "bf16")
    assert choice.graph and choice.fused and choice.screening and not choice.remarks


def test_a_card_without_bf16_is_told_the_line_to_add(machine, smoke):
    machine("T4", 75, 580)
    with pytest.raises(InputError, match="T4 has no bf16. Put `precision: fp32` in"):
        hardware.choose(*smoke, CUDA)


def test_the_chunk_follows_the_free_memory_in_steps(machine, smoke):
    chunks = []
    for gib in (80, 12, 10, 8, 5, 0):
        machine("card", 80, 580, gib)
        chunks.append(hardware.choose(*smoke, CUDA).chunk)
    full = chunks[0]
    assert full > 8 and chunks == [full, full, full // 2, full // 2, full // 4, 1]
    assert hardware.choose(resolve({"chunk": 7}), smoke[1], CUDA).chunk == 7


def test_the_doctor_trains_here_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    doctor()
    assert "ok    training" in capsys.readouterr().out and not list(tmp_path.iterdir())
