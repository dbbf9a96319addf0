"""Compiles the kernels ahead of time, without the target GPUs:  python -m m3kernels.aot 90 100 103"""

import argparse
import json
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from . import triton_ops
from .batch import HEAD_DIM, PAGE, Batch
from .triton_ops.launch import compiled_only
from .triton_ops.warmup import DummyStep, LayerShape, run_dummy_step

SPLIT_DECODE = DummyStep(request_count=1, q_len=1, seq_len=8192, is_decode=True)
UNSPLIT_DECODE = DummyStep(request_count=256, q_len=1, seq_len=8192, is_decode=True)
PREFILL = DummyStep(request_count=1, q_len=1024, seq_len=8192, is_decode=False)
STEPS = {torch.bfloat16: (UNSPLIT_DECODE, PREFILL), torch.float8_e4m3fn: (SPLIT_DECODE, PREFILL)}


class StubDriver:
    """The subset of Triton's driver interface that compilation uses."""

    def __init__(self, capability: int) -> None:
        self.capability = capability

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self) -> int:
        return self.capability  # Triton keeps one compiler for each device number

    def get_current_stream(self, device: int) -> int:
        return 0


def _launch_dense_and_producer_ops(dtype: torch.dtype) -> None:
    indices = torch.zeros(2, dtype=torch.int32)
    cache = torch.empty(1, 2, PAGE, 2 * HEAD_DIM, dtype=dtype)
    for head_dim in (64, 96, 2 * HEAD_DIM):
        q = torch.empty(512, 14, head_dim, dtype=torch.bfloat16)
        batch = Batch(indices[None], indices[:1], max_seq_len=512, max_q_len=512, cu_seqlens_q=indices)
        triton_ops.dense_attention(q, cache[..., :head_dim], cache[..., :head_dim], batch, q, 1.0)
    if dtype != torch.bfloat16:
        rows = torch.empty(2, 15 * HEAD_DIM, dtype=torch.bfloat16)
        weights = torch.empty(2, HEAD_DIM, dtype=torch.bfloat16)
        inputs = (rows, weights, indices, indices)
        index_cache = cache[:, 0, :, :HEAD_DIM]
        triton_ops.fp8_indexer(*inputs, index_cache, 1e-6, 5e6)
        triton_ops.fp8_kv_insert(*inputs, cache, 1e-6, 5e6)
        triton_ops.fp8_horizontal(*inputs, cache, index_cache, 1e-6, torch.empty(1, 2, 32))


def compile_kernels(capability: int) -> list[Any]:
    """Compiles for `capability`. This replaces Triton's active driver permanently, so use a dedicated process."""
    kernels: list[Any] = []
    triton.runtime.driver.set_active(StubDriver(capability))
    compiled_only.set(kernels)
    for dtype, steps in STEPS.items():
        _launch_dense_and_producer_ops(dtype)
        layer = LayerShape(heads=16, kv_heads=1, cache_dtype=dtype, index_dtype=dtype)
        for step in steps:
            run_dummy_step(layer, step, torch.device("cpu"))
    return list({kernel.hash: kernel for kernel in kernels}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capabilities", type=int, nargs="+", help="compute capabilities, such as 90 for sm_90")
    rows = [
        {
            "target": f"sm_{kernel.metadata.target.arch}",
            "kernel": kernel.name,
            "cubin_bytes": len(kernel.asm["cubin"]),
            "shared_bytes": kernel.metadata.shared,
        }
        for capability in parser.parse_args().capabilities
        for kernel in compile_kernels(capability)
    ]
    print(json.dumps({"kernels": rows}, indent=1))


if __name__ == "__main__":
    main()
