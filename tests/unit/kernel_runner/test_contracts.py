"""The contract runner's handling of child process events. A stub interpreter replaces `m3kernels.contracts`."""

import sys

import msgspec
import pytest

from m3gate.kernel_runner.contracts import CaseStatus, ContractReport, ContractSuite
from m3gate.system.outcome import InputError, Verdict

# The name of each case selects its behaviour.
STUB_INTERPRETER = """
import json, sys, time

names = [argument.removeprefix("--case=") for argument in sys.argv if argument.startswith("--case=")]
options = dict(argument.split("=", 1) for argument in sys.argv if "=" in argument)

def emit(**event):
    with open(options["--events"], "a") as stream:
        print(json.dumps(event), file=stream)

if names == ["import_error"]:
    sys.exit("no module named torch")
if names == ["refused"]:
    emit(event="refused", detail="no such case")
    sys.exit()
emit(event="listed", total=len(names), device="CPU", providers={}, package="/site/m3kernels")
for name in names[int(options["--start"]):]:
    emit(event="started", name=name, op="op")
    if name == "exit":
        sys.exit(0)
    if name == "hang":
        time.sleep(600)
    emit(event="ended", name=name, op="op", status=name, detail="Bearer CANARY_1", seconds=0)
"""


def run_suite(directory, cases, **options):
    python = directory / "python"
    python.write_text(f"#!{sys.executable}\n{STUB_INTERPRETER}")
    python.chmod(0o755)
    return ContractSuite(python, {}, "mine", directory / "log", cases=cases, **options).run()


def test_case_that_exits_the_process_fails_and_later_cases_run(tmp_path):
    report = run_suite(tmp_path, ["passed", "exit", "skipped"], seed=3, poison=True)
    assert [case.status for case in report.cases] == [CaseStatus.PASSED, CaseStatus.FAILED, CaseStatus.SKIPPED]
    assert report.verdict == Verdict.FAIL
    assert report.cases[1].repeat == "m3gate check --impl=mine --case=exit --seed=3 --poison"
    assert report.cases[0].detail == "Bearer [redacted]"


def test_case_that_times_out_fails(tmp_path):
    (case,) = run_suite(tmp_path, ["hang"], timeout_s=0.1).cases
    assert case.status == CaseStatus.FAILED
    assert "0.1 s" in case.detail


@pytest.mark.parametrize("cases", [[], ["skipped"]])
def test_suite_without_a_passed_case_is_inconclusive(tmp_path, cases):
    assert run_suite(tmp_path, cases).verdict == Verdict.INCONCLUSIVE


@pytest.mark.parametrize(("case", "message"), [("import_error", "no module named torch"), ("refused", "no such case")])
def test_startup_failure_is_bad_input(tmp_path, case, message):
    with pytest.raises(InputError, match=message):
        run_suite(tmp_path, [case])


def test_statuses_are_stored_as_lowercase_strings(tmp_path):
    report = run_suite(tmp_path, ["passed", "failed"])
    assert msgspec.json.encode(report.counts) == b'{"passed":1,"failed":1,"skipped":0}'
    assert msgspec.json.decode(msgspec.json.encode(report), type=ContractReport) == report
