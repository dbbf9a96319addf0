import json
import shutil
import subprocess
import sys

import pytest

from m3gate.bundle import KERNELS
from m3gate.cli import check as check_command
from m3gate.kernel_runner import contracts as contract_runner
from m3gate.system.processes import build_python_env
from m3kernels import reference
from m3kernels.contracts.discovery import list_cases
from m3kernels.registry import OPS, SERVING_OPS, OpSpec

NEW_REFERENCE = "\ndef negate(x, out):\n    out.copy_(-x)\n"
NEW_REGISTRATION = 'OpSpec(reference=reference.negate, case_module="negate", output_parameters=("out",)),'
NEW_CASE_MODULE = """
import torch
from .case import Case, require

def check_negation(op):
    x, out = torch.randn(4), torch.empty(4)
    op(x, out)
    require(torch.equal(out, -x), "out is not -x")

def generate_cases(op_name):
    yield Case(op_name, "random", check_negation)
"""


def test_the_op_names_in_m3gate_equal_the_registry():
    """m3gate may not import m3kernels, so it has its own copies."""
    assert tuple(OPS) == check_command.OPS
    assert contract_runner.SERVING_OPS == SERVING_OPS


def test_the_reference_exports_exactly_the_registered_ops():
    assert set(reference.__all__) == set(OPS)


def test_every_op_has_a_cpu_case_that_compares_output():
    assert {case.op for case in list_cases() if case.compares_output and not case.gpu_requirement} == set(OPS)


def test_case_names_are_unique():
    case_names = [case.name for case in list_cases()]
    assert len(set(case_names)) == len(case_names)


def test_an_output_parameter_must_be_in_the_signature():
    with pytest.raises(ValueError, match="'out', which is not a parameter of index_score"):
        OpSpec(reference=reference.index_score, case_module="score", output_parameters=("out",))


@pytest.mark.parametrize(
    ("source", "expected_detail"),
    [
        ("def negate(x, out): out.copy_(0 - x)", ""),
        ("def negate(x, out): out.copy_(x)", "out is not -x"),
        ("def negate(x, out): out.copy_(x.neg_())", "the op modified its input `x`"),
        ("def negated(x, out): pass", "Rename it to negate"),
    ],
)
@pytest.mark.slow
def test_a_new_op_needs_only_a_reference_a_case_module_and_a_registration(tmp_path, source, expected_detail):
    package = shutil.copytree(KERNELS / "m3kernels", tmp_path / "m3kernels")
    with (package / "reference.py").open("a") as stream:
        stream.write(NEW_REFERENCE)
    (package / "contracts/negate.py").write_text(NEW_CASE_MODULE)
    registry = package / "registry.py"
    registry.write_text(registry.read_text().replace("_SPECS = (", f"_SPECS = ({NEW_REGISTRATION}"))
    (tmp_path / "mine.py").write_text(source)

    events = tmp_path / "events.jsonl"
    command = [sys.executable, "-m", "m3kernels.contracts", "--impl=mine", "--op=negate", f"--events={events}"]
    subprocess.run(command, env=build_python_env(tmp_path), cwd=tmp_path, check=True)

    last_event = json.loads(events.read_text().splitlines()[-1])
    assert expected_detail in last_event["detail"]
    assert (last_event.get("status") == "passed") == (not expected_detail)
