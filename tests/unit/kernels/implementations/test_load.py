import sys

import pytest
import torch

from m3kernels.implementations import UnknownImplementationError
from support import run_cli

RECORDING_DECODE = "calls = []\ndef sparse_decode(q, cache, blocks, *args): calls.append(blocks)\n"


def test_a_fault_wraps_the_implementation_that_it_names(load_module):
    ops = load_module(RECORDING_DECODE, "fault:stride_blind@user_kernels")
    assert list(ops) == ["sparse_decode"]
    head_major_blocks = torch.arange(6).view(2, 3, 1).transpose(0, 1)
    ops["sparse_decode"](None, None, head_major_blocks, None, None, 1)
    (received_blocks,) = sys.modules["user_kernels"].calls
    assert received_blocks.flatten().tolist() == list(range(6))


@pytest.mark.parametrize(
    ("impl", "message"),
    [
        ("fault:scaled_scores@user_kernels", "would have no effect"),
        ("fault:stride_blind@", "names no implementation"),
        ("fault:nonexistent", "unknown fault 'fault:nonexistent'; choose from stride_blind"),
        ("nonexistent", "cannot load 'nonexistent'"),
        ("json", "json defines none of"),
    ],
)
def test_an_invalid_name_is_refused(load_module, impl, message):
    with pytest.raises(UnknownImplementationError, match=message):
        load_module(RECORDING_DECODE, impl)


def test_a_missing_dependency_keeps_its_own_error(load_module):
    with pytest.raises(ModuleNotFoundError, match="nonexistent_dependency"):
        load_module("import nonexistent_dependency")


def test_an_op_that_is_not_callable_is_refused(load_module):
    with pytest.raises(UnknownImplementationError, match="sparse_decode must be a function"):
        load_module("sparse_decode = None")


@pytest.mark.slow
def test_an_unknown_implementation_exits_with_status_2():
    process = run_cli("check", "--impl=nonexistent")
    assert process.returncode == 2
    assert "cannot load 'nonexistent'" in process.stderr
