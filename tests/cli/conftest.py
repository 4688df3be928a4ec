import sys

import pytest

from fl.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `fl` in a scratch folder. Returns what it printed, or its error."""
    monkeypatch.chdir(tmp_path)

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["fl", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or capsys.readouterr().out

    return command
