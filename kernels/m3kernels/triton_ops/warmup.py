"""Compiles and loads every kernel variant that a server can need, and shows its memory profile the scratch memory."""

import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
import triton

from ..batch import HEAD_DIM, PAGE, TOPK, Batch, ceil_div
from .decode import sparse_decode
from .launch import compiled_only
from .prefill import sparse_prefill
from .score import index_score
from .select import select_blocks


@dataclass(frozen=True, kw_only=True)
class LayerShape:
    heads: int
    kv_heads: int
    cache_dtype: torch.dtype
    index_dtype: torch.dtype
    topk: int = TOPK
    init_blocks: int = 0
    local_blocks: int = 1


@dataclass(frozen=True, kw_only=True)
class StepLimits:
    max_tokens: int
    max_requests: int
    max_seq_len: int
    max_decode_q_len: int


@dataclass(frozen=True, kw_only=True)
class DummyStep:
    """In prefill, all requests but the first have one token."""

    request_count: int
    q_len: int
    seq_len: int
    is_decode: bool

    @property
    def token_count(self) -> int:
        return self.q_len * self.request_count if self.is_decode else self.q_len + self.request_count - 1


def run_dummy_step(layer: LayerShape, step: DummyStep, device: torch.device) -> None:
    """Runs the serving ops at the step's sizes. Every length on the device is 0, so they read no page."""
    empty = functools.partial(torch.empty, device=device)
    zeros = functools.partial(torch.zeros, dtype=torch.int32, device=device)
    table = empty(step.request_count, ceil_div(step.seq_len, PAGE), dtype=torch.int32)
    cu_seqlens = None if step.is_decode else zeros(step.request_count + 1)
    batch = Batch(table, zeros(step.request_count), step.seq_len, step.q_len, cu_seqlens)
    blocks = empty(step.token_count, layer.kv_heads, layer.topk, dtype=torch.int32)

    index_q = empty(step.token_count, layer.kv_heads, HEAD_DIM, dtype=layer.index_dtype)
    index_cache = empty(1, PAGE, HEAD_DIM, dtype=layer.index_dtype)
    select_blocks(index_score(index_q, index_cache, batch), batch, blocks, layer.init_blocks, layer.local_blocks)

    q, out = empty(2, step.token_count, layer.heads, HEAD_DIM, dtype=torch.bfloat16)
    cache = empty(1, layer.kv_heads, PAGE, 2 * HEAD_DIM, dtype=layer.cache_dtype)
    cache_scale = None if layer.cache_dtype == torch.bfloat16 else empty((), dtype=torch.float32)
    attend = sparse_decode if step.is_decode else sparse_prefill
    attend(q, cache, blocks, batch, out, HEAD_DIM**-0.5, cache_scale, cache_scale)


def _list_sizes(first: int, last: int) -> list[int]:
    """`first` times each power of two, and `last`. A kernel variant covers at least a factor of two of each size."""
    return [first << shift for shift in range(last.bit_length()) if first << shift < last] + [last]


def list_steps(limits: StepLimits) -> Iterator[DummyStep]:
    """Steps that between them take every kernel variant. The last needs the most scratch memory."""
    for seq_len in _list_sizes(8 * PAGE, limits.max_seq_len):
        for request_count in _list_sizes(1, min(limits.max_requests, limits.max_tokens)):
            for q_len in _list_sizes(1, limits.max_decode_q_len):
                yield DummyStep(request_count=request_count, q_len=q_len, seq_len=seq_len, is_decode=True)
            for q_len in _list_sizes(1, limits.max_tokens - request_count + 1):
                yield DummyStep(request_count=request_count, q_len=q_len, seq_len=seq_len, is_decode=False)


def compile_variants(layer: LayerShape, limits: StepLimits, device: torch.device) -> None:
    """Compiles in parallel, and launches nothing."""
    token = compiled_only.set([])
    try:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, triton.AsyncCompileMode(pool):
            for step in list_steps(limits):
                run_dummy_step(layer, step, device)
    finally:
        compiled_only.reset(token)


@functools.cache
def _load_variants(layer: LayerShape, limits: StepLimits, device: torch.device) -> None:
    compile_variants(layer, limits, device)
    for step in list_steps(limits):
        run_dummy_step(layer, step, device)
    torch.cuda.empty_cache()  # scratch of many sizes, which would count as reserved


def prepare_for_serving(layer: LayerShape, limits: StepLimits, device: torch.device) -> None:
    """Afterwards no step within `limits` compiles a kernel. Each call allocates the largest step's scratch memory."""
    if not torch.cuda.is_current_stream_capturing():
        _load_variants(layer, limits, device)
        *_, largest_step = list_steps(limits)
        run_dummy_step(layer, largest_step, device)
