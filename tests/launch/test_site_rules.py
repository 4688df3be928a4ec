import subprocess

import pytest

from fl.errors import InputError
from fl.launch.config import read_config, read_workflow_config
from fl.launch.packs import Pack
from fl.launch.resources import read_section
from fl.launch.slurm.options import sbatch_options, words
from fl.launch.slurm.sender import setup_lines
from fl.launch.workflow.profile import for_own_rule, with_profile

USUAL = {"--gpus=1", "--cpus-per-task=1", "--mem=8000", "--time=240"}
USUAL |= {"--nodes=1", "--ntasks=1", "--requeue"}


def changes(section, model=None):
    return unusual(read_section(section)[model])


def unusual(asked):
    """The options that differ from the usual ones. Those that are gone start with `no`."""
    given = set(words(sbatch_options(asked)))
    names = {word.partition("=")[0] for word in given}
    gone = {f"no {word.partition('=')[0]}" for word in USUAL if word.partition("=")[0] not in names}
    return (given - USUAL) | gone


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({}, set()),
        ({"gres": True, "gpu_type": "a100-80gb"}, {"--gres=gpu:a100-80gb:1", "no --gpus"}),
        ({"gres": True, "gpus": 0}, {"no --gpus"}),
        ({"gres": "gpu:2"}, {"--gres=gpu:2", "no --gpus"}),
        ({"gres": "tmp:10G"}, {"--gres=tmp:10G"}),
        ({"gres": True, "extra": "--gres=tmp:1"}, {"--gres=tmp:1,gpu:1", "no --gpus"}),
        ({"memory_mb": None}, {"no --mem"}),
        (
            {"extra": ["--mem-per-cpu 4G", "-x n1"]},
            {"--mem-per-cpu=4G", "--exclude=n1", "no --mem"},
        ),
        (
            {"extra": "--no-requeue --comment='a $(b)'"},
            {"--no-requeue", "no --requeue", "--comment=a $(b)"},
        ),
        ({"max_minutes": 60}, {"--time=60"}),
    ],
)
def test_a_sites_rules_become_options(section, expected):
    assert changes(section) == expected


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"extra": "--output=x"}, "cannot hold --output"),
        ({"extra": "nice"}, "long option"),
        ({"extra": "--comment='a"}, "cannot read"),
        ({"setup": "#SBATCH --nice"}, "Put the option in extra"),
        ({"gres": "gpu:1", "gpu_type": "a100"}, "without gpu_type"),
        ({"by_model": {"mlp": {"max_jobs": 2}}}, "out of by_model"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused(section, message):
    with pytest.raises(InputError, match=message):
        read_section(section)


def test_no_memory_request_holds_for_every_model_and_a_cpu_cell_gets_no_gpu(project):
    section = read_config()["slurm"] | {"memory_mb": None, "gres": "gpu:1,tmp:1"}
    assert "no --mem" in changes(section, "resnet18")
    pack = Pack(name="a", cells={"a": 0}, model="mlp", threads=1, device="cpu", pretraining=False)
    asked = pack.resources(read_section(section))
    assert sbatch_options(asked)["gres"] == "tmp:1" and "gpus" not in sbatch_options(asked)


@pytest.mark.parametrize(
    ("own", "defaults", "forced", "expected", "said"),
    [
        ({}, {"slurm_partition": "p", "runtime": 30}, {}, {"--partition=p", "--time=30"}, "=30"),
        ({"minutes": 9}, {"runtime": 30}, {}, {"--time=9"}, "gives way to `minutes: 9`"),
        ({"minutes": 9}, {"runtime": 30}, {"runtime": 5}, {"--time=5"}, "runtime=5"),
        ({}, {"mem_mb_per_cpu": 900}, {}, {"--mem-per-cpu=900", "no --mem"}, "per_cpu=900"),
        ({}, {"mem_mb_per_cpu": 900}, {"mem_mb": 70}, {"--mem=70"}, "mem_mb=70"),
        ({"gpus": 0}, {"gres": "gpu:1"}, {}, {"no --gpus"}, "gives way"),
        ({}, {"slurm_extra": "'--gres=gpu:1'"}, {}, {"--gres=gpu:1", "no --gpus"}, "slurm_extra"),
        ({"extra": "--nice=1"}, {}, {"slurm_extra": "--nice=2"}, {"--nice=2"}, "nice=2"),
        ({}, {}, {"partition": "p"}, set(), "means nothing to SLURM"),
    ],
)
def test_a_profile_is_honoured_or_told_why_not(
    project, capsys, own, defaults, forced, expected, said
):
    assert changes(with_profile(read_config()["slurm"] | own, defaults, forced)) == expected
    assert said in capsys.readouterr().err


def test_only_a_forced_resource_beats_a_models_own(project):
    section = read_config()["slurm"]
    assert changes(with_profile(section, {"mem_mb": 70}, {}), "resnet18") == {"--mem=16000"}
    assert changes(with_profile(section, {}, {"mem_mb": 70}), "resnet18") == {"--mem=70"}
    with pytest.raises(InputError, match="nodes=2 cannot be honoured"):
        with_profile(section, {"nodes": 2}, {})


def test_setup_lines_stay_text_and_a_failing_one_stops_the_job(tmp_path):
    (tmp_path / "site.sh").write_text("false\nexport B=2\n")
    lines = ["source site.sh", '[ -n "$B" ] && echo "a: $B" # and a comment', "false", "echo on"]
    asked = read_section(read_workflow_config({"slurm": {"setup": lines}}).slurm)[None]
    (tmp_path / "job").write_text("\n".join(setup_lines(asked)))
    done = subprocess.run(["bash", "job"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "a: 2\n") and "setup failed: false" in done.stderr


def test_a_users_own_rule_gets_the_sites_options_and_its_own_resources():
    site = {"account": "lab", "gres": "gpu:1,tmp:1", "memory_mb": None, "extra": "--wckey=w"}
    common = {"--account=lab", "--gres=tmp:1", "no --mem", "--wckey=w"}
    assert unusual(for_own_rule(site, {})) == common | {"no --gpus"}
    own = {"gpu": 1, "runtime": 5, "threads": 3, "nodes": 2}
    assert unusual(for_own_rule(site, own)) == common | {
        "--time=5",
        "--cpus-per-task=3",
        "--nodes=2",
    }
