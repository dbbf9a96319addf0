"""Lets vLLM's CUDA wheel serve a small MiniMax-M3 on a CPU.

It supports one process, without quantization, speculative decoding or image input.
"""

import os
import sys
import types
from typing import Any

import torch


def _use_runner_without_triton() -> None:
    """On x86, vLLM requires triton-cpu. Selects the Triton-free model runner that it uses on other CPUs."""
    from vllm import triton_utils
    from vllm.platforms.cpu import CpuPlatform

    original_check = CpuPlatform.check_and_update_config.__func__

    def check_without_triton(cls: type, config: Any) -> None:
        has_triton = triton_utils.HAS_TRITON
        triton_utils.HAS_TRITON = True
        try:
            original_check(cls, config)
        finally:
            triton_utils.HAS_TRITON = has_triton
        # vLLM spawns workers because OpenMP is not fork-safe, which repeats every import. One thread can fork safely.
        if torch.get_num_threads() == 1:
            os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    CpuPlatform.check_and_update_config = classmethod(check_without_triton)
    CpuPlatform.uses_standalone_cpu_model_runner = classmethod(lambda cls: True)


def _stub_cutlass_ops() -> None:
    """The real package imports CUTLASS. On a CPU, the dense MLP calls only its `can_fuse_gemm1`."""
    stub = types.ModuleType("vllm.models.minimax_m3.nvidia.ops")
    vars(stub)["dense_gemm1_mxfp8"] = types.SimpleNamespace(can_fuse_gemm1=lambda *_: False)
    sys.modules[stub.__name__] = stub


def install() -> None:
    from . import layers, runner_ops

    _use_runner_without_triton()
    _stub_cutlass_ops()
    runner_ops.install()
    layers.install()
