"""Routes each (token, block) entry of a prefill step to one of the two attention kernels.

A block that enough tokens of a tile select is shared: it goes on the tile's list, for `shared_attention_kernel`.
Every other entry goes in an inverted index from blocks to tokens, for `block_attention_kernel`.

All lists lie in one int32 workspace:

    counters    the job count, the items taken, then the length of each (head, block, request) list
    entries     [kv_heads, blocks, tokens]: partial index * 128 + the last key of the block that the token sees
    jobs        [jobs, JOB_FIELDS]: list (head * blocks + block), request, index in the list, index in `entries`
    tiles       [tiles, kv_heads, TILE_FIELDS]: the block count, then page, key count, first key, token mask of each
    tokens      [tokens, kv_heads, 2]: position, count of partial results
"""

import triton
import triton.language as tl

from .device import (
    NEG_INF,
    PAGE,
    count_visible_blocks,
    get_token_span,
    locate_token,
    popcount,
    wait_for_previous_grid,
)
from .launch import step_kernel

ENTRIES, JOBS, TILES, TOKENS = map(tl.constexpr, range(4))  # indexes of the sections' offsets
TAKEN_ITEMS = tl.constexpr(1)  # the index of a counter
JOB_FIELDS = tl.constexpr(4)
BLOCK_FIELDS = tl.constexpr(4)
MAX_SHARED_BLOCKS = tl.constexpr(64)
TILE_FIELDS = tl.constexpr(BLOCK_FIELDS.value * (MAX_SHARED_BLOCKS.value + 4))  # readers prefetch past the last block
COUNTER_STRIDE = tl.constexpr(8)  # one sector, since atomics on the same sector serialize
COUNTERS_PER_PROGRAM = tl.constexpr(2048)


@triton.jit
def get_list_length_ptr(workspace_ptr, list_index, request, request_count):
    return workspace_ptr + (1 + list_index * request_count + request) * COUNTER_STRIDE


@triton.jit
def clear_counters_kernel(workspace_ptr):
    wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
    tl.store(workspace_ptr + tl.program_id(0) * COUNTERS_PER_PROGRAM + tl.arange(0, COUNTERS_PER_PROGRAM), 0)


@triton.jit
def _find_shared_blocks(
    ids, token_bits, list_ptr, block_strides, token_count, min_tokens,
    TOPK: tl.constexpr, SLOTS: tl.constexpr, TILE_TOKENS: tl.constexpr,
):  # fmt: skip
    """Candidate blocks, the tokens that select each, and whether each is shared. `ids` is -1 where ineligible.

    The candidates are the lists of a few evenly spaced tokens. A block that they miss is still attended to.
    """
    SAMPLES: tl.constexpr = min(MAX_SHARED_BLOCKS // SLOTS, TILE_TOKENS)
    SPACING: tl.constexpr = TILE_TOKENS // SAMPLES
    lanes = tl.arange(0, SAMPLES * SLOTS)
    token = lanes // SLOTS * SPACING
    slot = lanes % SLOTS
    candidate_ptrs = list_ptr + token * block_strides[0] + slot * block_strides[2]
    candidates = tl.load(candidate_ptrs, mask=(token < token_count) & (slot < TOPK), other=-1)
    token_masks = tl.sum(tl.where(ids[:, None] == candidates[None, :], token_bits[:, None], 0), 0)
    own_bit = tl.full([], 1, tl.uint32) << token.to(tl.uint32)
    sample_bits = tl.full([], 0, tl.uint32)
    for _ in tl.static_range(SAMPLES):
        sample_bits = sample_bits << SPACING | 1
    is_first_sample = (token_masks & sample_bits & (2 * own_bit - 1)) == own_bit
    return candidates, token_masks, (candidates >= 0) & is_first_sample & (popcount(token_masks) >= min_tokens)


@triton.jit
def _store_tile_list(tile_ptr, table_ptr, table_stride, seq_len, ids, token_masks, is_shared):
    """An empty list gets one block without keys or tokens, so that the reader's pipeline has no special case."""
    block_count = tl.sum(is_shared.to(tl.int32))
    is_placeholder = tl.arange(0, ids.shape[0]) + block_count == 0
    is_stored = is_shared | is_placeholder
    field_ptrs = tile_ptr + tl.cumsum(is_stored.to(tl.int32), 0) * BLOCK_FIELDS
    tl.store(tile_ptr, tl.maximum(block_count, 1))
    tl.store(field_ptrs, tl.load(table_ptr + ids * table_stride, mask=is_shared, other=0), mask=is_stored)
    tl.store(field_ptrs + 1, tl.where(is_shared, seq_len - ids * PAGE, 0), mask=is_stored)
    tl.store(field_ptrs + 2, tl.where(is_shared, ids * PAGE, 0), mask=is_stored)
    tl.store(field_ptrs + 3, tl.where(is_shared, token_masks, 0).to(tl.int32, bitcast=True), mask=is_stored)


@step_kernel("table_row_stride", "first_token", "token_count", "width", "job_size", "min_tokens")
def route_blocks_kernel(
    blocks_ptr, workspace_ptr, lse_ptr, table_ptr, cu_seqlens_ptr, seq_lens_ptr,
    block_strides, offsets, table_row_stride, table_stride, first_token, token_count, width, job_size, min_tokens,
    request_count, q_len,
    GROUP: tl.constexpr, PADDED_GROUP: tl.constexpr, TOPK: tl.constexpr, SLOTS: tl.constexpr,
    TILE_TOKENS: tl.constexpr, SHARE: tl.constexpr,
):  # fmt: skip
    """Routes one tile of one KV head. With `SHARE`, a block is shared if `min_tokens` tokens of the tile select it."""
    tile = tl.program_id(0)
    head = tl.program_id(1)
    kv_heads = tl.num_programs(1)
    tile_start = tile * TILE_TOKENS
    lanes = tl.arange(0, TILE_TOKENS * SLOTS)
    token = tile_start + lanes // SLOTS
    slot = lanes % SLOTS
    in_bounds = (token < token_count) & (slot < TOPK)
    # The previous kernel only clears the counters, so the wait for it comes just before the atomics.
    list_ptr = blocks_ptr + (first_token + tile_start) * block_strides[0] + head * block_strides[1]
    ids = tl.load(list_ptr + lanes // SLOTS * block_strides[0] + slot * block_strides[2], mask=in_bounds, other=-1)
    request, position = locate_token(first_token + token, cu_seqlens_ptr, seq_lens_ptr, request_count, q_len)
    request_start, _ = get_token_span(request, cu_seqlens_ptr, q_len)
    is_listed = (ids >= 0) & (ids < tl.minimum(count_visible_blocks(position), width))

    if SHARE:
        # Only one request's tokens share blocks: that of the tile's middle token.
        middle_token = first_token + tl.minimum(tile_start + TILE_TOKENS // 2, token_count - 1)
        tile_request, _position = locate_token(middle_token, cu_seqlens_ptr, seq_lens_ptr, request_count, q_len)
        eligible_ids = tl.where(is_listed & (request == tile_request), ids, -1)
        token_bits = tl.full([], 1, tl.uint32) << (lanes // SLOTS).to(tl.uint32)
        candidates, token_masks, is_shared = _find_shared_blocks(
            eligible_ids, token_bits, list_ptr, block_strides, token_count - tile_start, min_tokens,
            TOPK, SLOTS, TILE_TOKENS,
        )  # fmt: skip
        tile_ptr = workspace_ptr + offsets[TILES] + (tile * kv_heads + head) * TILE_FIELDS
        row_ptr = table_ptr + tile_request * table_row_stride
        seq_len = tl.load(seq_lens_ptr + tile_request)
        _store_tile_list(tile_ptr, row_ptr, table_stride, seq_len, candidates, token_masks, is_shared)
        shared_ids = tl.where(is_shared, candidates, -2)
        is_listed &= tl.sum((shared_ids[:, None] == eligible_ids[None, :]).to(tl.int32), 0) == 0

    # A token's partial results are numbered from 0, without gaps.
    flags = is_listed.to(tl.int32).reshape(TILE_TOKENS, SLOTS)
    part = tl.cumsum(flags, 1).reshape(lanes.shape) - 1
    part_count = tl.sum(flags, 1, keep_dims=True).broadcast_to(flags.shape).reshape(lanes.shape)
    if SHARE:
        token_ptrs = workspace_ptr + offsets[TOKENS] + (token * kv_heads + head) * 2
        tl.store(token_ptrs + slot, tl.where(slot == 0, position, part_count), mask=(token < token_count) & (slot < 2))
    else:
        member = tl.arange(0, PADDED_GROUP)[None, :]
        lse_ptrs = lse_ptr + ((token * TOPK + slot)[:, None] * kv_heads + head) * GROUP + member
        tl.store(lse_ptrs, NEG_INF, mask=(in_bounds & (slot >= part_count))[:, None] & (member < GROUP))

    wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
    list_index = head * width + ids
    length_ptrs = get_list_length_ptr(workspace_ptr, list_index, request, request_count)
    index_in_list = tl.atomic_add(length_ptrs, 1, mask=is_listed, sem="relaxed")
    entry_index = tl.maximum(request_start - first_token, 0) + index_in_list
    entry = (token * TOPK + part) * PAGE + tl.minimum(position - ids * PAGE, PAGE - 1)
    entry_ptrs = workspace_ptr + offsets[ENTRIES] + list_index.to(tl.int64) * token_count + entry_index
    tl.store(entry_ptrs, entry, mask=is_listed)

    starts_job = is_listed & (index_in_list % job_size == 0)
    job = tl.atomic_add(workspace_ptr + 0 * lanes, 1, mask=starts_job, sem="relaxed")
    job_ptrs = workspace_ptr + offsets[JOBS] + job * JOB_FIELDS
    tl.store(job_ptrs, list_index, mask=starts_job)
    tl.store(job_ptrs + 1, request, mask=starts_job)
    tl.store(job_ptrs + 2, index_in_list, mask=starts_job)
    tl.store(job_ptrs + 3, entry_index, mask=starts_job)
