import dataclasses
import sys

import pytest
import torch

from m3kernels import implementations
from m3kernels.contracts.discovery import list_cases
from m3kernels.contracts.runner import run_case

CPU = torch.device("cpu")
MODULE_HEADER = "import functools, torch\nfrom m3kernels import reference\n"


@pytest.fixture(scope="session")
def run_on_cpu():
    """Runs a named case with `function` as its op, even if the case requires a GPU."""
    cases = {case.name: case for case in list_cases()}

    def run(case_name, function):
        case = dataclasses.replace(cases[case_name], gpu_requirement=None)
        return run_case(case, {case.op: function}, CPU, seed=0)

    return run


@pytest.fixture
def load_module(tmp_path, monkeypatch):
    """Writes `source` as the module `user_kernels`, and loads `impl`."""

    def load(source, impl="user_kernels"):
        (tmp_path / "user_kernels.py").write_text(MODULE_HEADER + source)
        monkeypatch.syspath_prepend(tmp_path)
        return implementations.load(impl, CPU)

    yield load
    sys.modules.pop("user_kernels", None)


@pytest.fixture(scope="session")
def flip_last_bit():
    """Changes one bit of a tensor's storage."""

    def flip(tensor):
        storage = tensor.untyped_storage()
        storage[len(storage) - 1] ^= 0x80

    return flip
