"""The vLLM plugin. It does nothing unless M3KERNELS_IMPL is set.

M3KERNELS_IMPL     the implementation that serves M3's sparse layers
M3KERNELS_INDEXES  compact (token-major, the default) or strided (head-major) block indexes
M3KERNELS_COUNTS   a directory that receives the call count of each op
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

SUPPORTED_VLLM = "0.36.0"


def _leave_unwrapped(op_name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return function


@functools.cache  # vLLM may call it more than once in a process
def register() -> None:
    """The entry point in the group `vllm.general_plugins`."""
    impl = os.environ.get("M3KERNELS_IMPL")
    if not impl:
        return
    import torch
    import vllm

    if vllm.__version__ != SUPPORTED_VLLM:
        raise RuntimeError(f"m3kernels patches the internals of vLLM {SUPPORTED_VLLM}, but found {vllm.__version__}")
    from . import counts, cpu, plug

    is_cpu = os.environ.get("VLLM_TARGET_DEVICE") == "cpu"
    if is_cpu:
        cpu.install()
    counts_directory = os.environ.get("M3KERNELS_COUNTS")
    wrap_op = counts.CallCounter(Path(counts_directory)).wrap_op if counts_directory else _leave_unwrapped
    is_strided = os.environ.get("M3KERNELS_INDEXES") == "strided"
    plug.install(impl, torch.device("cpu" if is_cpu else "cuda"), is_strided, wrap_op)
