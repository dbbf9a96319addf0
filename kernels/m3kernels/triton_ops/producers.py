"""The three FP8 producers, as one kernel. A program takes one head of a few tokens."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import producers
from ..batch import HEAD_DIM, ceil_div
from .device import DIM, INTERPRETED, PAGE, cast, wait_for_previous_grid
from .launch import Launch

PAIRS = tl.constexpr(producers.PAIRS)
TOKENS, WARPS = 16, 4


@triton.jit
def _encode_e4m3(x):
    """Rounds to nearest even, and saturates."""
    if INTERPRETED:
        # The interpreter rounds FP8 wrongly. Adding 2^23 makes fp32 do it.
        size = tl.minimum(tl.abs(x), 448.0)
        exponent = tl.maximum((size.to(tl.int32, bitcast=True) >> 23) - 127, -6)
        steps = size * ((130 - exponent) << 23).to(tl.float32, bitcast=True) + 8388608.0 - 8388608.0
        code = tl.where(x == x, (exponent + 6) * 8 + steps.to(tl.int32), 0x7F)
        rounded = (code | ((x.to(tl.int32, bitcast=True) >> 24) & 0x80)).to(tl.uint8)
    else:
        rounded = x.to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    return rounded


@triton.jit
def _load_quarters(row_ptrs, stride):
    """A head's channels in four quarters, of which RoPE rotates the first two."""
    pair = tl.arange(0, PAIRS)[None, :]
    return [cast(tl.load(row_ptrs + (pair + part * PAIRS) * stride), tl.float32) for part in (0, 1, 2, 3)]


@triton.jit
def _store_quarters(row_ptrs, stride, quarters, mask):
    for part in tl.static_range(4):
        channels = tl.arange(0, PAIRS)[None, :] + part * PAIRS
        tl.store(row_ptrs + channels * stride, _encode_e4m3(quarters[part]), mask=mask)


@triton.jit
def _apply_rmsnorm_rope(x, weights, cos, sin, eps):
    squares = x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3]
    scale = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / DIM + eps)
    y = [x[part] * (scale * weights[part] + scale) for part in (0, 1, 2, 3)]
    return y[0] * cos - y[1] * sin, y[1] * cos + y[0] * sin, y[2], y[3]


@triton.jit(do_not_specialize=["tokens", "positions_ptr", "slots_ptr", "pages", "index_pages"])
def fp8_producer_kernel(
    rows_ptr, weights_ptr, positions_ptr, slots_ptr, q_ptr, index_q_ptr, cache_ptr, index_cache_ptr, rope_ptr,
    row_strides, weight_strides, tokens, cache_strides, pages, index_strides, index_pages,
    eps, log2_theta, rope_strides,
    Q_HEADS: tl.constexpr, KV_HEADS: tl.constexpr, INDEX_HEADS: tl.constexpr, TOKENS: tl.constexpr,
):  # fmt: skip
    # Spare rows repeat the last real one, and store the same bytes again.
    token = tl.minimum(tl.program_id(0) * TOKENS + tl.arange(0, TOKENS), tokens - 1).to(tl.int64)[:, None]
    head, pair = tl.program_id(1), tl.arange(0, PAIRS)[None, :]
    kv_head, index_head = head - Q_HEADS, head - (Q_HEADS + 2 * KV_HEADS)
    branch = tl.where(index_head >= 0, (index_head >= INDEX_HEADS) + (2 if Q_HEADS else 0), kv_head >= 0)
    wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
    position, slot = tl.load(positions_ptr + token), tl.load(slots_ptr + token).to(tl.int64)
    x = _load_quarters(rows_ptr + token * row_strides[0] + head * DIM * row_strides[1], row_strides[1])
    norm_weights = _load_quarters(
        tl.broadcast_to(weights_ptr + branch * weight_strides[0], token.shape), weight_strides[1]
    )
    if rope_ptr is None:
        angle = position.to(tl.float32) * tl.exp2(pair.to(tl.float32) * (-log2_theta / PAIRS))
        cos, sin = tl.cos(angle), tl.sin(angle)
    else:
        cos_ptrs = rope_ptr + position.to(tl.int64) * rope_strides[0] + pair * rope_strides[2]
        cos, sin = tl.load(cos_ptrs), tl.load(cos_ptrs + rope_strides[1])

    page, row = slot // PAGE, slot % PAGE
    result = _apply_rmsnorm_rope(x, norm_weights, cos, sin, eps)
    if cache_ptr is not None:
        kv_ptrs = cache_ptr + page * cache_strides[0] + kv_head % KV_HEADS * cache_strides[1] + row * cache_strides[2]
        mask = (slot >= 0) & (page < pages)
        if kv_head < 0:
            _store_quarters(q_ptr + (token * Q_HEADS + head) * DIM, 1, result, None)
        elif kv_head < KV_HEADS:
            _store_quarters(kv_ptrs, cache_strides[3], result, mask)
        elif index_head < 0:
            _store_quarters(kv_ptrs + DIM * cache_strides[3], cache_strides[3], x, mask)
    if index_cache_ptr is not None:
        if index_head == INDEX_HEADS:
            key_ptrs = index_cache_ptr + page * index_strides[0] + row * index_strides[1]
            _store_quarters(key_ptrs, index_strides[2], result, (slot >= 0) & (page < index_pages))
        elif index_head >= 0:
            _store_quarters(index_q_ptr + (token * INDEX_HEADS + index_head) * DIM, 1, result, None)


def _view_as_bytes(cache: Tensor | None, rank: int) -> tuple[Tensor | None, tuple[int, ...] | None, int]:
    if cache is None:
        return None, None, 0
    if cache.dtype != producers.FP8 or cache.dim() != rank or cache.shape[-2] != PAGE.value:
        raise ValueError(f"a cache must be E4M3 pages of rank {rank}, not {cache.dtype} {list(cache.shape)}")
    return cache.view(torch.uint8), cache.stride(), len(cache)


def _run_producer(
    rows: Tensor, weights: Tensor, positions: Tensor, slots: Tensor,
    cache: Tensor | None, index_cache: Tensor | None, eps: float, angles: float | Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    tokens, heads, kv_heads = len(rows), rows.shape[1] // HEAD_DIM, 0 if cache is None else cache.shape[1]
    if len(positions) != tokens or len(slots) != tokens:
        raise ValueError(f"{tokens} rows need as many positions and slots, not {len(positions)} and {len(slots)}")
    index_heads = 0 if index_cache is None else kv_heads or heads - 1
    q_heads = heads - 2 * kv_heads - index_heads - (index_cache is not None)
    q, index_q = (rows.new_empty((tokens, count, HEAD_DIM), dtype=torch.uint8) for count in (q_heads, index_heads))
    rope_table = angles if isinstance(angles, Tensor) else None
    rope_scalars = (0.0, angles.stride()) if isinstance(angles, Tensor) else (math.log2(angles), None)
    cache_bytes, *cache_scalars = _view_as_bytes(cache, 4)
    index_bytes, *index_scalars = _view_as_bytes(index_cache, 3)
    launch = Launch(
        fp8_producer_kernel, (ceil_div(tokens, TOKENS), heads),
        rows.stride(), weights.stride(), tokens, *cache_scalars, *index_scalars, eps, *rope_scalars,
        Q_HEADS=q_heads, KV_HEADS=kv_heads, INDEX_HEADS=index_heads, TOKENS=TOKENS, num_warps=WARPS,
    )  # fmt: skip
    launch.run(
        rows, weights, positions.contiguous(), slots.contiguous(), q, index_q, cache_bytes, index_bytes, rope_table
    )
    return q.view(producers.FP8), index_q.view(producers.FP8)


def fp8_indexer(
    rows: Tensor, weights: Tensor, positions: Tensor, slots: Tensor, index_cache: Tensor, eps: float, theta: float
) -> Tensor:
    """Returns index Q and caches index K. `rows` is bf16 [tokens, (index heads + 1) * 128]."""
    return _run_producer(rows, weights, positions, slots, None, index_cache, eps, theta)[1]


def fp8_kv_insert(
    rows: Tensor, weights: Tensor, positions: Tensor, slots: Tensor, cache: Tensor, eps: float, theta: float
) -> Tensor:
    """Returns Q and caches K and V. `rows` is bf16 [tokens, (heads + 2 * kv_heads) * 128]."""
    return _run_producer(rows, weights, positions, slots, cache, None, eps, theta)[0]


def fp8_horizontal(
    rows: Tensor,
    weights: Tensor,
    positions: Tensor,
    slots: Tensor,
    cache: Tensor,
    index_cache: Tensor,
    eps: float,
    table: Tensor,
) -> tuple[Tensor, Tensor]:
    """Returns Q and index Q, and fills both caches. `rows` is bf16 [tokens, (heads + 3 * kv_heads + 1) * 128]."""
    return _run_producer(rows, weights, positions, slots, cache, index_cache, eps, table)
