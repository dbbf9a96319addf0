"""Faults that trigger only after many calls, so that only serving detects them.

They count calls on the host, so they need `--enforce-eager` on a GPU.
"""

import functools
import itertools
import os
import signal
import threading
from collections.abc import Callable

import torch

from ..registry import Op
from .attention import DECODE, Call, register_attention_fault

HEALTHY_CALLS = 120  # more than the contracts make, and fewer than the preflight makes with its fixed token count


def _register_late_fault(inject_fault: Callable[[Call], None]) -> Op:
    """Registers a decode fault that runs the op and, after the first `HEALTHY_CALLS` calls, `inject_fault` too."""
    call_counter = itertools.count()

    @functools.wraps(inject_fault)
    def run_fault(call: Call) -> None:
        call.run()
        if next(call_counter) >= HEALTHY_CALLS:
            inject_fault(call)

    return register_attention_fault(DECODE)(run_fault)


@_register_late_fault
def late_nan(call: Call) -> None:
    """The output is NaN."""
    call.out.fill_(torch.nan)


@_register_late_fault
def late_zeros(call: Call) -> None:
    """The output is zero, as when NaN is sanitized downstream."""
    call.out.zero_()


@_register_late_fault
def late_crash(call: Call) -> None:
    """An exception terminates the engine, and vLLM exits with status 0."""
    raise RuntimeError("sparse decode failed (injected)")


@_register_late_fault
def late_segfault(call: Call) -> None:
    """The engine is killed by a signal, with no traceback."""
    os.kill(os.getpid(), signal.SIGSEGV)


@_register_late_fault
def late_out_of_memory(call: Call) -> None:
    """An allocation fails under load, after a clean start."""
    torch.empty(1 << 60, dtype=torch.uint8, device=call.out.device)


@_register_late_fault
def late_hang(call: Call) -> None:
    """The kernel never returns, while the health check returns 200."""
    threading.Event().wait()
