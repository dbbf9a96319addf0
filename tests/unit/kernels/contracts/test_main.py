"""The contracts' child process, as `m3gate check` runs it."""

import shlex
import subprocess
import sys

import pytest

from support import run_cli, run_cli_json


def list_statuses(result):
    return [case["status"] for case in result["cases"]]


@pytest.mark.slow
def test_a_failure_prints_the_command_that_reproduces_it():
    status, result = run_cli_json("check", "--impl=fault:stride_blind", "--case=bf16-strides-q1", "--seed=4")
    assert status == 1
    first_failure = result["cases"][0]
    _, *arguments = shlex.split(first_failure["repeat"])
    _, repeated = run_cli_json(*arguments)
    assert repeated["failed"] == 1
    assert repeated["cases"][0]["detail"] == first_failure["detail"]


@pytest.mark.slow
def test_a_hang_or_a_crash_fails_one_case_and_the_suite_continues(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, time\n"
        "from m3kernels import reference\n"
        "def build_kv_page_indices(table, lengths, size):\n"
        "    if lengths.tolist() == [129, 0, 128]: os.abort()\n"
        "    if lengths.tolist() == [0, -5, 0]: time.sleep(600)\n"
        "    return reference.build_kv_page_indices(table, lengths, size)\n"
    )
    status, result = run_cli_json("check", "--impl=mine", "--op=build_kv_page_indices", "--timeout=8", cwd=tmp_path)
    assert status == 1
    assert list_statuses(result) == ["failed", "failed", "passed", "passed"]


def test_a_run_of_only_skips_is_inconclusive(tmp_path):
    (tmp_path / "mine.py").write_text("from m3kernels.reference import build_kv_page_indices\n")
    assert run_cli("check", "--impl=mine", "--op=index_score", cwd=tmp_path).returncode == 3


def test_repeated_op_and_list_options_accumulate(tmp_path):
    case_names = ["build_kv_page_indices[page_edges]", "index_score[bf16-one_page]"]
    for index, case_name in enumerate(case_names):
        (tmp_path / f"{index}.txt").write_text(case_name)
    options = ("--op=build_kv_page_indices", "--op=index_score", "--list=0.txt", "--list=1.txt")
    status, result = run_cli_json("check", "--impl=fault:floored_page_count", *options, cwd=tmp_path)
    assert status == 1
    assert [case["name"] for case in result["cases"]] == case_names


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("raise RuntimeError('CUDA error: an illegal memory access was encountered')", "failed"),
        ("return table", "failed"),
        ("raise CaptureError(RuntimeError('capture invalidated'), corrupts_process=True)", "skipped"),
    ],
)
def test_a_case_that_corrupts_its_process_does_not_fail_the_next(tmp_path, statement, status):
    (tmp_path / "sticky.py").write_text(
        "from m3kernels import reference\n"
        "from m3kernels.contracts.graphs import CaptureError\n"
        "errors = []\n"
        "def build_kv_page_indices(table, lengths, size):\n"
        "    assert not errors\n"
        "    if lengths.tolist() == [129, 0, 128]:\n"
        "        errors.append('sticky')\n"
        f"        {statement}\n"
        "    return reference.build_kv_page_indices(table, lengths, size)\n"
    )
    _, result = run_cli_json("check", "--impl=sticky", "--op=build_kv_page_indices", cwd=tmp_path)
    assert list_statuses(result) == [status, "passed", "passed", "passed"]


def test_the_forking_parent_neither_initializes_cuda_nor_imports_triton():
    script = (
        "import sys, torch\n"
        "torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = None\n"
        "import m3kernels.contracts.__main__\n"
        "assert 'triton' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
