import json
import shlex
from pathlib import Path

import pytest
from PIL import Image

from fl import data
from fl.data import shared
from fl.files import named_studies
from fl.report.spec import check
from fl.settings import registry
from fl.settings.reading import read_yaml
from fl.store.identity import Cell
from fl.studies.manifest import manifest_of
from fl.studies.study import read_study

ROOT = Path(__file__).parents[2]


def test_list_names_everything(command):
    listed = {line.split()[0] for line in command("list").splitlines() if line}
    assert listed >= {entry.name for role in registry.ROLES for entry in registry.entries(role)}
    assert "krum" in command("list", "defenses")
    assert "min_max" not in command("list", "defenses")
    assert "drop = 0.3" in command("list", "FedGraM")
    assert "rounds = 2000" in command("list", "settings")
    assert command("list", "fedgran") == "Error: Unknown name 'fedgran'. Did you mean 'fedgram'?"


def test_the_workflows_commands_write_what_a_cell_reads(command, tiny, tmp_path, monkeypatch):
    s = Cell.of(tiny | {"lr": 1e-5}).settings
    Path("cell.json").write_text(json.dumps(s.describe()))
    Path("bad.json").write_text(json.dumps(s.describe() | {"partition": "natural"}))
    assert command("prepare", "cell.json") == ""
    assert "names no clients" in command("partitions", tmp_path, "bad.json", "cell.json")
    monkeypatch.delattr(shared, "make_partition")
    command("auxiliary", tmp_path, "cell.json")
    monkeypatch.delattr(shared, "make_auxiliary")
    made, drawn = shared.split_for(data.load("digits", s), s, tmp_path)
    assert (len(made.clients), len(drawn)) == (12, 10)


def test_prepare_reports_a_missing_file(command):
    Path("cell.json").write_text(json.dumps({"dataset": "absent.npz"}))
    assert command("prepare", "cell.json") == "Error: The data set absent.npz does not exist."


def test_partition_prints_sizes_and_plots_any_label(command):
    rows = (f"{n},{('$a^$', '<b>')[n % 2]},{n % 4}" for n in range(50))
    Path("t.csv").write_text("\n".join(["x,label,site", *rows]))
    said = command("partition", "dataset=t.csv", "client_column=site", "--plot", "plots/p.png")
    assert "4 clients, natural" in said
    assert "Clients hold 32 examples" in said
    with Image.open("plots/p.png") as picture:
        assert picture.size == (1350, 750)
    assert "must end in .png" in command("partition", "--plot", "p.txt")


def test_partition_counts_each_clients_classes(command):
    rows = (f"{n},{('=a', 'b')[n % 2]},{n % 4}" for n in range(400))
    Path("t.csv").write_text("\n".join(["x,label,site", *rows]))
    said = command("partition", "dataset=t.csv", "client_column=site", "--counts", "out/c.csv")
    header, *lines = Path("out/c.csv").read_text().splitlines()
    assert header == "client,'=a,b"
    counts = [[int(field) for field in line.split(",")] for line in lines]
    assert [(client, a > 0, b > 0) for client, a, b in counts] == [
        (site, site % 2 == 0, site % 2 == 1) for site in range(4)
    ]
    assert f"Clients hold {sum(a + b for _, a, b in counts)} examples" in said


def test_init_copies_the_checkouts_files_and_overwrites_nothing(command):
    command("init", "new")
    for file in (
        "Snakefile",
        "profiles/default/config.yaml",
        "slurm/config.yaml",
    ):
        assert Path("new", file).read_bytes() == (ROOT / file).read_bytes()
    ours, theirs = (read_yaml(root / "config/config.yaml") for root in (ROOT, Path("new")))
    assert theirs == ours | {"studies": ["starter"]}
    Path("new/config/config.yaml").write_text("mine")
    assert "Kept your own new/config/config.yaml" in command("init", "new")
    assert Path("new/config/config.yaml").read_text() == "mine"


def test_a_new_project_has_one_study_and_knows_the_papers_by_name(command):
    command("init", ".")
    assert [path.name for path in Path("config/studies").iterdir()] == ["starter.yaml"]
    with registry.apart():
        study = read_study(named_studies()["starter"])
        assert "starter" in {cell.settings.defense.name for cell in study.cells}
        check(manifest_of(study))
    assert named_studies()["fedgram"] == ROOT / "config/studies/fedgram.yaml"
    assert {"starter", "fedgram", "xmam"} <= set(command("list", "studies").split())
    Path("config/studies/xmam.yaml").touch()
    assert named_studies()["xmam"] == Path("config/studies/xmam.yaml")


@pytest.mark.parametrize("name", [file.stem for file in ROOT.glob("fl/cli/[a-z]*.py")])
def test_help_has_an_example_and_no_backslash(command, name):
    said = command(name, "--help")
    usage, _, examples = said.partition("Example:\n")
    assert "\\" not in said and "\b" not in said and examples.strip()
    for line in examples.strip().splitlines():
        words = shlex.split(line)
        assert words[:2] == ["fl", name]
        assert all(f"  {word} " in usage for word in words if word.startswith("--"))
