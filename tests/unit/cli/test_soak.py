import pytest

from support import run_cli, run_cli_json

pytestmark = pytest.mark.slow
CASE = "sparse_decode[bf16-one_page]"


def test_soak_detects_uninitialized_memory_that_check_misses():
    assert run_cli("check", "--impl=fault:stale_scratch", "--case", CASE).returncode == 0
    status, result = run_cli_json("soak", CASE, "--repeat=1", "--impl=fault:stale_scratch")
    assert status == 1
    assert result["failed"] == 1


def test_passing_soak_bounds_the_failure_rate():
    status, result = run_cli_json("soak", CASE, "--repeat=2", "--impl=reference")
    assert status == 0
    assert result["passed"] == 2
    assert (1 - result["rate_ruled_out"]) ** 2 == pytest.approx(0.05)
