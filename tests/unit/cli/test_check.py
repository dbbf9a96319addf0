import pytest

from m3gate.bundle import CONFIGS
from support import run_cli_json


@pytest.mark.slow
def test_pre_merge_list_detects_a_stride_fault():
    test_list = CONFIGS / "l0_blackwell.yml"
    status, result = run_cli_json("check", "--impl=fault:stride_blind", f"--list={test_list}", "--stage=pre_merge")
    assert status == 1
    assert result["failed"] == 2
    assert len(result["cases"]) < 60
