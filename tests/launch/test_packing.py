import os

import pytest

from fl.launch.packs import local_table
from fl.launch.plan import make_plan
from fl.studies.study import read_study


@pytest.mark.parametrize(("cores", "rounds", "pack"), [(2, 1, 6), (4, 1, 3), (2, 10**7, 1)])
def test_short_cells_share_a_job_on_each_core_and_long_ones_have_their_own(
    project, monkeypatch, cores, rounds, pack
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores))
    path = project.study(grid={"seed": list(range(12)), "rounds": [rounds]})
    plan = make_plan([read_study(path)], project.results)
    table = local_table(plan, {})
    assert [resources.pack for model, resources in table.items() if model] == [pack]
