"""vLLM 0.36.0's kernels as `--impl vllm`. Its CUDA producer cannot run the index branch alone."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..batch import HEAD_DIM, PAGE
from ..producers import FP8, PAIRS, rope_table
from .vllm_triton import index_score, sparse_decode, sparse_prefill

__all__ = ["fp8_horizontal", "fp8_kv_insert", "index_score", "sparse_decode", "sparse_prefill"]


def import_cuda_producer() -> Any:
    """Returns vLLM's fused producer kernel, or raises `NotImplementedError` if its module is not installed."""
    try:
        from vllm._custom_ops import fused_minimax_m3_qknorm_rope_kv_insert
    except ModuleNotFoundError as error:
        raise NotImplementedError(f"this vLLM has no CUDA producer ({error})") from error
    return fused_minimax_m3_qknorm_rope_kv_insert


def _prepare_launch(
    rows: Tensor,
    weights: Tensor,
    cos_sin: Tensor,
    slots: Tensor,
    cache: Tensor,
    eps: float,
    heads: int,
    **index_options: Any,
) -> tuple[Callable[[], None], Tensor]:
    """Returns a function that launches the producer, and its Q output. `cos_sin` has one row for each token."""
    producer = import_cuda_producer()
    q = rows.new_empty((len(rows), heads * HEAD_DIM), dtype=FP8)
    launch = functools.partial(
        producer,
        qkv=rows.clone(memory_format=torch.contiguous_format),  # the kernel may overwrite its input
        q_norm_weight=weights[0],
        k_norm_weight=weights[1],
        cos_sin_cache=cos_sin.flatten(1).to(rows.dtype),
        positions=torch.arange(len(rows), device=rows.device),
        num_heads=heads,
        num_kv_heads=cache.shape[1],
        rotary_dim=2 * PAIRS,
        eps=eps,
        slot_mapping=slots.long().masked_fill(slots >= len(cache) * PAGE, -1),  # the kernel has no upper bound check
        kv_cache=cache.view(torch.uint8),
        block_size=PAGE,
        kv_cache_dtype="fp8",
        q_fp8_out=q,
        write_qkv=False,  # as vLLM calls it with an FP8 Q
        **index_options,
    )
    return launch, q.view(len(rows), heads, HEAD_DIM)


def fp8_kv_insert(
    rows: Tensor, weights: Tensor, positions: Tensor, slots: Tensor, cache: Tensor, eps: float, theta: float
) -> Tensor:
    heads = rows.shape[1] // HEAD_DIM - 2 * cache.shape[1]
    launch, q = _prepare_launch(rows, weights, rope_table(positions, theta), slots, cache, eps, heads)
    launch()
    return q


def prepare_horizontal(
    rows: Tensor,
    weights: Tensor,
    positions: Tensor,
    slots: Tensor,
    cache: Tensor,
    index_cache: Tensor,
    eps: float,
    table: Tensor,
) -> Callable[[], tuple[Tensor, Tensor]]:
    """Converts the inputs to vLLM's layout and returns the call, so that benchmarks do not time the conversion."""
    kv_heads = cache.shape[1]
    index_q = rows.new_empty((len(rows), kv_heads * HEAD_DIM), dtype=FP8)
    contiguous_index_cache = index_cache.contiguous()  # the kernel has no page stride for this cache
    launch, q = _prepare_launch(
        rows,
        weights,
        table[positions],
        slots,
        cache,
        eps,
        heads=rows.shape[1] // HEAD_DIM - 3 * kv_heads - 1,
        index_q_norm_weight=weights[2],
        index_k_norm_weight=weights[3],
        num_index_heads=kv_heads,
        index_cache=contiguous_index_cache,
        index_q_out=index_q,
    )

    def produce() -> tuple[Tensor, Tensor]:
        launch()
        if contiguous_index_cache is not index_cache:
            index_cache.copy_(contiguous_index_cache)
        return q, index_q.unflatten(1, (kv_heads, HEAD_DIM))

    return produce


def fp8_horizontal(*inputs: Any, **keyword_inputs: Any) -> tuple[Tensor, Tensor]:
    return prepare_horizontal(*inputs, **keyword_inputs)()
