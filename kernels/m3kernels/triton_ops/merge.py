"""Merges partial attention results, each normalized and with its base-2 log-sum-exp.

Partial outputs are [tokens, parts, heads, 128], and their log-sum-exps fp32 [tokens, parts, heads].
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..batch import HEAD_DIM, ceil_div
from .device import DIM, NEG_INF, cast, get_softmax_shift, reciprocal, wait_for_previous_grid
from .launch import WARP_SIZE, Launch

BANDWIDTH_BOUND_ROWS = 4096  # from this many rows on, a thread takes all parts of its channels
PARTS_PER_THREAD = 4  # with fewer rows
THREADS = tl.constexpr(128)


@triton.jit
def _all_reduce(x, LANES: tl.constexpr, MAX: tl.constexpr = False):
    """Gives each thread the sum, or the maximum, over the `LANES` threads of its warp that hold the same channels."""
    grouped = x.reshape(THREADS // 32, LANES, 32 // LANES, x.shape[1])
    reduced = tl.max(grouped, 1, keep_dims=True) if MAX else tl.sum(grouped, 1, keep_dims=True)
    return reduced.broadcast_to(grouped.shape).reshape(x.shape)


@triton.jit(do_not_specialize=["first_token"])
def merge_partials_kernel(
    partial_ptr, lse_ptr, out_ptr, out_strides, first_token,
    HEADS: tl.constexpr, PARTS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    VECTOR: tl.constexpr = 128 // partial_ptr.dtype.element_ty.primitive_bitwidth  # channels in one load
    DEPTH: tl.constexpr = (PARTS + LANES - 1) // LANES
    token = tl.program_id(0).to(tl.int64)
    thread = tl.program_id(1) * THREADS + tl.arange(0, THREADS)[:, None]
    lane = thread % 32 // (32 // LANES)
    vector = thread // 32 * (32 // LANES) + thread % (32 // LANES)
    heads = tl.minimum(vector // (DIM // VECTOR), HEADS - 1)
    channels = vector % (DIM // VECTOR) * VECTOR + tl.arange(0, VECTOR)[None, :]
    rows = (token * PARTS + lane) * HEADS + heads
    wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
    row_max = tl.full(lane.shape, NEG_INF, tl.float32)
    parts = ()
    for step in tl.static_range(DEPTH):
        mask = None if DEPTH * LANES == PARTS else lane + step * LANES < PARTS
        offset = step * LANES * HEADS
        lse = tl.load(lse_ptr + rows + offset, mask, None if mask is None else NEG_INF)
        values = tl.load(partial_ptr + rows * DIM + channels + offset * DIM, mask, eviction_policy="evict_first")
        row_max = tl.maximum(row_max, lse)
        parts += ((lse, values),)  # type: ignore[assignment]
    shift = get_softmax_shift(_all_reduce(row_max, LANES, MAX=True))
    row_sum = 0.0
    output = 0.0  # [THREADS, VECTOR]
    for step in tl.static_range(DEPTH):
        lse, values = parts[step]
        weight = tl.exp2(lse - shift)
        row_sum += weight
        output += weight * tl.where(lse == NEG_INF, 0.0, values.to(tl.float32))  # an empty part may be unwritten
    output = _all_reduce(output, LANES) * reciprocal(_all_reduce(row_sum, LANES))
    out_ptrs = out_ptr + (first_token + token) * out_strides[0] + heads * out_strides[1] + channels * out_strides[2]
    tl.store(out_ptrs, cast(output, out_ptr.dtype.element_ty), mask=lane == 0)


def allocate_partials(out: Tensor, row_count: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Partial outputs and log-sum-exps for `row_count` (token, part, head) rows, on the device of `out`."""
    return out.new_empty(row_count * HEAD_DIM, dtype=dtype), out.new_empty(row_count, dtype=torch.float32)


def plan_merge(out: Tensor, tokens: range, part_count: int, dtype: torch.dtype) -> Launch:
    """The launch that fills `tokens` of `out`. It takes the partial outputs, their log-sum-exps and `out`."""
    heads = out.shape[1]
    lanes = min(triton.next_power_of_2(ceil_div(part_count, PARTS_PER_THREAD)), WARP_SIZE)
    if len(tokens) * heads >= BANDWIDTH_BOUND_ROWS:
        lanes = 1
    threads_per_token = heads * lanes * HEAD_DIM * dtype.itemsize // 16
    return Launch(
        merge_partials_kernel, (len(tokens), ceil_div(threads_per_token, THREADS.value)), out.stride(), tokens.start,
        HEADS=heads, PARTS=part_count, LANES=lanes, num_warps=THREADS.value // WARP_SIZE,
    )  # fmt: skip
