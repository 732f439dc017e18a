"""Loading a project's steps and projections."""

import subprocess
import sys

import builder
import pytest
from samples import ONE_TO_ONE
from support import write
from upcasting.helpers import project_with, stream

import workbench
from workbench import WorkbenchError


def test_two_projects_in_one_process_keep_their_own_steps(tmp_path):
    steps = '@upcast("A.v1", to="A.v2")\ndef step(data):\n    return {{"from": {}}}'
    chains = [workbench.load(project_with(tmp_path / str(n), steps.format(n), "A.v1", "A.v2")) for n in (1, 2)]
    assert [next(chain.upcast(stream(("A.v1", {})))).data["from"] for chain in chains] == [1, 2]


def test_loading_a_folder_without_schemas_is_an_error(tmp_path):
    with pytest.raises(WorkbenchError, match="no schemas"):
        workbench.load(write(tmp_path, {"workbench.toml": ""}))


def test_importing_the_package_loads_no_heavy_library():
    code = (
        "import sys, workbench; print(*{'sqlalchemy', 'click', 'hypothesis', 'jsonschema', 'rich'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.parametrize(
    "steps",
    [
        'drop("A.v1", reason="")',
        'step = drop("A.v1", reason="")\nstep = drop("B.v1", reason="")',
        'steps = {"a": drop("A.v1", reason="")}',
    ],
)
def test_a_step_that_the_loader_cannot_reach_is_an_error(tmp_path, steps):
    with pytest.raises(WorkbenchError, match=r"steps\.py:2: .* top level"):
        workbench.load(project_with(tmp_path, steps, "A.v1", "B.v1"))


def test_a_projection_whose_name_is_taken_again_is_an_error(tmp_path):
    code = "from workbench import Projection\np = Projection('a')\np = Projection('b')"
    builder.make(tmp_path, {**ONE_TO_ONE, "projections/p.py": code})
    with pytest.raises(WorkbenchError, match=r"p\.py:2: .* top level"):
        builder.replay(tmp_path)
