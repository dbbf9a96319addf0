"""Top-k without a sort: find a threshold that few more than k blocks pass, then rank those candidates.

A row of scores is folded into columns, one for each thread. At least k blocks reach the kth highest column maximum.
"""

import triton
import triton.language as tl
from torch import Tensor

from .. import batch as sizes
from ..batch import Batch
from ..views import check_block_indexes
from .device import NEG_INF, count_visible_blocks, locate_token, popcount, wait_for_previous_grid
from .launch import WARP_SIZE, Launch, get_length_tensors, get_plan, step_kernel
from .operands import get_addressable_bytes

INIT_SCORE = tl.constexpr(sizes.INIT_SCORE)
LOCAL_SCORE = tl.constexpr(sizes.LOCAL_SCORE)
INT32_MIN = tl.constexpr(-(2**31))
INT32_MAX = tl.constexpr(2**31 - 1)
MAX_DEPTH = tl.constexpr(32)  # a column's blocks are the bits of one word
MAX_WARPS = 4


@triton.jit
def _find_nth_set_bit(words, n):
    index = tl.zeros_like(n)
    for level in tl.static_range(5):
        lower_count = popcount((words >> index.to(tl.uint32)) & ((1 << (16 >> level)) - 1))
        index += tl.where(n >= lower_count, 16 >> level, 0)
        n -= tl.where(n >= lower_count, lower_count, 0)
    return index


@triton.jit
def _count_below(values, limits):
    """For each limit, the values below it. Signs of differences cost half as much as comparisons, but need a bit."""
    signs = (values[:, None] - limits[None, :]) >> (values.dtype.primitive_bitwidth - 1)
    return -tl.sum(signs.to(tl.int32), 0)


@triton.jit
def _make_sortable(bits):
    """Makes the bits of floats sort as integers. It is its own inverse."""
    return bits ^ ((bits >> 31) & INT32_MAX)


@triton.jit
def _mask_blocks_before(end_block, COLUMNS: tl.constexpr):
    count = tl.minimum(tl.maximum(end_block + (COLUMNS - 1) - tl.arange(0, COLUMNS), 0) // COLUMNS, 32)
    return ((tl.full([], 1, tl.int64) << count) - 1).to(tl.uint32)


@triton.jit
def _mask_below_threshold(
    row_ptr, stride, end_block, INIT: tl.constexpr,
    TOPK: tl.constexpr, CANDIDATE_COUNT: tl.constexpr, DEPTH: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """For each column, a word with a bit for each block that cannot be among the best of INIT to `end_block`."""
    depth = tl.arange(0, DEPTH)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    in_range = depth * COLUMNS < end_block - column
    if INIT > 0:
        in_range &= depth * COLUMNS >= INIT - column
    score_ptrs = row_ptr + column.to(tl.int64) * stride + (depth * COLUMNS).to(tl.int64) * stride
    scores = tl.load(score_ptrs, in_range, NEG_INF)  # [DEPTH, COLUMNS]
    CHAINS: tl.constexpr = min(DEPTH, 4)  # independent dependency chains
    column_max = tl.max(tl.max(scores.reshape(DEPTH // CHAINS, CHAINS, COLUMNS), 0), 0)
    group_max = tl.max(column_max.reshape(COLUMNS // CANDIDATE_COUNT, CANDIDATE_COUNT), 0)
    group_max = tl.maximum(group_max, NEG_INF)  # drops NaN
    keys = _make_sortable(group_max.to(tl.int32, bitcast=True)) >> 1
    threshold_key = tl.max(tl.where(_count_below(keys, keys) <= CANDIDATE_COUNT - TOPK, keys, INT32_MIN))
    threshold = _make_sortable(threshold_key << 1).to(tl.float32, bitcast=True)
    return tl.sum(tl.where(scores < threshold, tl.full([], 1, tl.uint32) << depth.to(tl.uint32), 0), 0)


@triton.jit
def _rank_candidates(row_ptr, stride, ids, block_count, INIT: tl.constexpr, LOCAL: tl.constexpr):
    """From 0 for the best. NaN ranks below -inf, the two zeros are equal, and a tie goes to the lower id."""
    scores = tl.load(row_ptr + ids.to(tl.int64) * stride, mask=ids < block_count, other=0.0)
    scores = tl.where(ids >= block_count - LOCAL, LOCAL_SCORE, tl.where(ids < INIT, INIT_SCORE, scores))
    bits = tl.where(scores == 0.0, 0.0, scores).to(tl.int32, bitcast=True)
    keys = tl.where((scores == scores) & (ids < block_count), _make_sortable(bits), INT32_MIN)
    order = ((~keys).to(tl.int64) << 31) | ids
    return _count_below(order, order)


@step_kernel("scores_ptr", "width")  # aligned scores would be loaded four to a thread, which splits a column
def select_blocks_kernel(
    scores_ptr, out_ptr, cu_seqlens_ptr, seq_lens_ptr, score_strides, out_strides, width, request_count, q_len,
    TOPK: tl.constexpr, INIT: tl.constexpr, LOCAL: tl.constexpr, CANDIDATE_COUNT: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0)
    head = tl.program_id(1)
    _, position = locate_token(token, cu_seqlens_ptr, seq_lens_ptr, request_count, q_len)
    block_count = tl.minimum(count_visible_blocks(position), width)
    selected_count = tl.minimum(block_count, TOPK)
    row_ptr = scores_ptr + head.to(tl.int64) * score_strides[0] + token.to(tl.int64) * score_strides[1]
    out_ptr += token * out_strides[0] + head * out_strides[1]
    stride = score_strides[2]
    end_block = block_count - LOCAL
    is_forced = _mask_blocks_before(INIT, COLUMNS) | ~_mask_blocks_before(end_block, COLUMNS)
    is_visible = _mask_blocks_before(block_count, COLUMNS)
    slots = tl.arange(0, CANDIDATE_COUNT)
    wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
    tl.store(out_ptr + slots * out_strides[2], -1, mask=(slots >= selected_count) & (slots < TOPK))
    # A CUDA graph is captured at the longest context, so the depth follows the true length.
    if end_block <= 2 * COLUMNS:
        is_below = _mask_below_threshold(row_ptr, stride, end_block, INIT, TOPK, CANDIDATE_COUNT, 2, COLUMNS)
    elif end_block <= 8 * COLUMNS:
        is_below = _mask_below_threshold(row_ptr, stride, end_block, INIT, TOPK, CANDIDATE_COUNT, 8, COLUMNS)
    elif end_block <= 16 * COLUMNS:
        is_below = _mask_below_threshold(row_ptr, stride, end_block, INIT, TOPK, CANDIDATE_COUNT, 16, COLUMNS)
    else:
        is_below = _mask_below_threshold(row_ptr, stride, end_block, INIT, TOPK, CANDIDATE_COUNT, MAX_DEPTH, COLUMNS)
    words = (~is_below | is_forced) & is_visible  # [COLUMNS]
    counts = popcount(words)
    column_ends = tl.cumsum(counts, 0)
    passed_count = tl.sum(counts)

    # If more than CANDIDATE_COUNT blocks pass the threshold, refill the rejected slots and rank again.
    indexes = slots
    ids = slots
    is_kept = slots < 0
    ranked_count = 0
    while ranked_count < passed_count:
        column = tl.minimum(_count_below(column_ends, indexes + 1), COLUMNS - 1)
        index_in_column = indexes - tl.gather(column_ends - counts, column, 0)
        depth = _find_nth_set_bit(tl.gather(words, column, 0), index_in_column)
        ids = tl.where(is_kept, ids, tl.where(indexes < passed_count, depth * COLUMNS + column, block_count))
        is_kept = _rank_candidates(row_ptr, stride, ids, block_count, INIT, LOCAL) < selected_count
        ranked_count += tl.where(ranked_count == 0, CANDIDATE_COUNT, CANDIDATE_COUNT - TOPK)
        if ranked_count < passed_count:
            indexes = ranked_count - 1 + tl.cumsum((~is_kept).to(tl.int32), 0)
    tl.store(out_ptr + _count_below(tl.where(is_kept, ids, INT32_MAX), ids) * out_strides[2], ids, mask=is_kept)


def _build_plan(batch: Batch, scores: Tensor, out: Tensor, init_blocks: int, local_blocks: int, _: int) -> Launch:
    heads, token_count, width = scores.shape
    check_block_indexes(out, token_count, heads)
    topk = out.shape[2]
    candidate_count = max(2 * triton.next_power_of_2(topk), WARP_SIZE)
    columns = max(triton.next_power_of_2(width) // MAX_DEPTH.value, candidate_count)
    return Launch(
        select_blocks_kernel, (token_count, heads), scores.stride(), out.stride(), width, batch.size, batch.max_q_len,
        TOPK=topk, INIT=init_blocks, LOCAL=local_blocks, CANDIDATE_COUNT=candidate_count, COLUMNS=columns,
        num_warps=min(columns // WARP_SIZE, MAX_WARPS),
    )  # fmt: skip


def select_blocks(scores: Tensor, batch: Batch, out: Tensor, init_blocks: int = 0, local_blocks: int = 1) -> None:
    """Writes the best blocks' ids, ascending and padded with -1.

    `scores` is fp32 [heads, tokens, width] and `out` is int32 [tokens, heads, topk], both with any strides.
    """
    launch = get_plan(_build_plan, batch, (scores, out), init_blocks, local_blocks, get_addressable_bytes(out))
    launch.run(scores, out, *get_length_tensors(batch))
