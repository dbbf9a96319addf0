import pytest

from m3kernels.contracts.discovery import list_cases
from m3kernels.registry import OPS
from support import run_cli_json


@pytest.mark.slow
def test_the_reference_passes_its_contracts():
    status, result = run_cli_json("check", "--impl=reference")
    assert result["failed"] == 0
    assert status == 0
    assert {case["op"] for case in result["cases"] if case["status"] == "passed"} == set(OPS)
    assert result["passed"] + result["skipped"] == len(list_cases())
