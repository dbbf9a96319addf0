import pytest
import torch

from m3kernels import implementations
from m3kernels.contracts.discovery import list_cases
from m3kernels.contracts.runner import Status, run_case
from m3kernels.faults import FAULTS
from m3kernels.faults.registration import register_fault
from support import run_cli_json

CPU = torch.device("cpu")
# These need serving, `m3gate soak` and a timeout, in that order.
SEPARATELY_TESTED_PREFIXES = ("late_", "stale_", "hang_")


@pytest.mark.parametrize("fault_name", [name for name in FAULTS if not name.startswith(SEPARATELY_TESTED_PREFIXES)])
def test_the_contracts_detect_the_fault(fault_name):
    faulty_ops = FAULTS[fault_name].wrap_ops(implementations.healthy(CPU))
    outcomes = (run_case(case, faulty_ops, CPU, seed=0) for case in list_cases())
    first_failure = next(outcome for outcome in outcomes if outcome.status is Status.FAILED)
    assert "Error" not in first_failure.detail  # a comparison must detect it, not an exception in the fault's own code


@pytest.mark.slow
def test_a_hanging_fault_times_out():
    status, result = run_cli_json("check", "--impl=fault:hang_on_padding", "--case=decode[fp8-padded", "--timeout=2")
    assert status == 1
    assert result["cases"][0]["detail"] == "it hung for 2 s"


def test_a_fault_must_name_registered_ops():
    with pytest.raises(ValueError, match="'sparse_decoding', which is not a registered op"):
        register_fault("sparse_decoding")
