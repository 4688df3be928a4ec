import json
import os
import pty
import subprocess
import sys

import pytest
import torch

import fl
from fl.cli import main


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["fl", "run", *map(str, words)])
    with pytest.raises(SystemExit) as stopped:
        main()
    return stopped.value.code


def test_file_and_arguments_give_the_same_cell_as_python(tiny, tmp_path, monkeypatch, capsys):
    (tmp_path / "cell.yaml").write_text(json.dumps({**tiny, "defense": "fedgram", "seed": 5}))
    words = [tmp_path / "cell.yaml", "defense.drop=20%", "seed=1", "--out", tmp_path / "out"]
    assert command(monkeypatch, *words) == 0
    printed = capsys.readouterr()
    assert "final_accuracy" in printed.out and "round 2/2" in printed.err
    assert "\x1b" not in printed.err
    text = (tmp_path / "out" / "result.json").read_text()
    same = fl.run(**tiny, defense={"name": "fedgram", "drop": 0.2}, seed=1)
    assert json.loads(text)["weights_sha256"] == same.weights_sha256
    assert str(tmp_path) not in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["round=3"], "Did you mean 'rounds'?"),
        (["defense=fedgarm"], "Did you mean 'fedgram'?"),
        (["defense=fedgram", "defense.dorp=0.1"], "Did you mean 'drop'?"),
        (["clients=10", "per_round=20"], "per_round (20) is above clients (10)"),
        (["malicious=1.5"], "'malicious' cannot be 1.5"),
        (["dataset=absent.npz"], "absent.npz"),
        (["absent.yaml"], "absent.yaml"),
        (["device=cuda"], "needs a GPU"),
    ],
)
def test_bad_input_gives_one_message(words, message, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    code = command(monkeypatch, *words, "--out", tmp_path)
    assert message in code and "\n" not in code


def test_a_terminal_gets_a_bar_with_the_time_left(tiny, tmp_path):
    ours, theirs = pty.openpty()
    words = [f"{key}={value}" for key, value in tiny.items()]
    line = [sys.executable, "-m", "fl", "run", *words, "--out", tmp_path]
    subprocess.run(line, stderr=theirs, check=True, env={**os.environ, "TERM": "xterm"})
    shown = os.read(ours, 2**16).decode()
    os.close(ours), os.close(theirs)
    assert "━" in shown and "left" in shown


def test_an_unverified_stage_is_marked_when_a_cell_trains_and_when_it_is_reused(
    tiny, tmp_path, monkeypatch, capsys
):
    words = [f"{key}={value}" for key, value in tiny.items()]
    for _ in range(2):
        assert command(monkeypatch, *words, "defense=clip+foundationfl", "--out", tmp_path) == 0
        assert capsys.readouterr().err.count("Remark: foundationfl is unverified.") == 1
