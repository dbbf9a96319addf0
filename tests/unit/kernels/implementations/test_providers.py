"""Each op is attributed to the module whose code it runs."""

import pytest

DECODE = "def sparse_decode(*args): return 'own result'\n"


@pytest.mark.parametrize(
    "source",
    [
        DECODE,
        f"@functools.wraps(reference.sparse_decode)\n{DECODE}",
        f"@torch.no_grad()\n{DECODE}",
        f"{DECODE}sparse_decode = functools.partial(sparse_decode, 1)",
        "class Kernel:\n    def __call__(self): return 'own result'\nsparse_decode = Kernel()",
        "class Kernel:\n    def run(self): return 'own result'\nsparse_decode = Kernel().run",
    ],
)
def test_a_module_provides_the_code_that_it_defines(load_module, source):
    function = load_module(source)["sparse_decode"]
    assert function.__module__ == "user_kernels"
    assert function() == "own result"


@pytest.mark.parametrize(
    "source",
    [
        "from m3kernels.reference import *",
        "sparse_decode = functools.partial(reference.sparse_decode, splits=2)",
        "sparse_decode = torch.no_grad()(reference.sparse_decode)",
        "sparse_decode = functools.wraps(lambda: None)(functools.partial(reference.sparse_decode))",
    ],
)
def test_a_module_does_not_provide_what_it_reexports(load_module, source):
    assert load_module(source)["sparse_decode"].__module__ == "m3kernels.reference"


def test_a_fault_provides_the_op_that_it_wraps(load_module):
    ops = load_module(DECODE, "fault:dropped_block@user_kernels")
    assert ops["sparse_decode"].__module__ == "m3kernels.faults.attention"
