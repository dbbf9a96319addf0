"""Divides a step's index scores among the scorer's programs, on the device, so that a graph follows new lengths."""

import triton
import triton.language as tl

from .device import ENTRIES_PER_LINE, PAGE, count_visible_blocks, get_token_span, prefetch, wait_for_previous_grid


@triton.jit
def _find_request(
    cu_seqlens_ptr, seq_lens_ptr, request_count, q_len, spare_programs, lanes,
    HEADS: tl.constexpr, MMA_ROWS: tl.constexpr, MMAS: tl.constexpr,
):  # fmt: skip
    """This program's request, its index among that request's programs, and the splits of the request's pages.

    Each tile has one program. `spare_programs` are distributed by cost, which balances a ragged batch.
    """
    requests = tl.minimum(lanes, request_count - 1)
    page_counts = tl.where(lanes < request_count, (tl.load(seq_lens_ptr + requests) + (PAGE - 1)) // PAGE, 0)
    _, token_counts = get_token_span(requests, cu_seqlens_ptr, q_len)
    tile_counts = tl.where(page_counts > 0, (token_counts * HEADS + (MMA_ROWS * MMAS - 1)) // (MMA_ROWS * MMAS), 0)
    costs = page_counts
    if MMAS > 1:
        costs = tl.where(token_counts * HEADS <= MMA_ROWS, page_counts // 2, page_counts)
    split_counts = 1 + costs * spare_programs // tl.maximum(tl.sum(costs * tile_counts, 0), 1)
    program_counts = split_counts * tile_counts
    is_earlier = tl.cumsum(program_counts, 0) <= tl.program_id(0)
    request = tl.sum(is_earlier.to(tl.int32), 0)
    index = tl.program_id(0) - tl.sum(tl.where(is_earlier, program_counts, 0), 0)
    split_count = tl.sum(tl.where(lanes == request, split_counts, 0), 0)
    return request, index, tl.maximum(split_count, 1)


@triton.jit
def wait_and_assign_work(
    table_ptr, table_extent, cu_seqlens_ptr, seq_lens_ptr, request_count, q_len, spare_programs, lanes,
    HEADS: tl.constexpr, MMA_ROWS: tl.constexpr, MMAS: tl.constexpr,
):  # fmt: skip
    """This program's tile of (token, head) rows and range of blocks. `lanes` is a range that covers the requests.

    Returns the request, its first token, the tile's first row, the request's row count, its prefix length, and the
    first and end block. A spare program gets no blocks.
    """
    TILE_ROWS: tl.constexpr = MMA_ROWS * MMAS
    line = tl.program_id(0) * ENTRIES_PER_LINE
    prefetch(table_ptr + line, line < table_extent)
    wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
    if lanes.shape[0] == 1:
        request = tl.program_id(0) * 0
        index = tl.program_id(0)
        split_count = 1 + spare_programs // ((q_len * HEADS + (TILE_ROWS - 1)) // TILE_ROWS)
    else:
        request, index, split_count = _find_request(
            cu_seqlens_ptr, seq_lens_ptr, request_count, q_len, spare_programs, lanes, HEADS, MMA_ROWS, MMAS
        )
    exists = request < request_count
    request = tl.minimum(request, request_count - 1)
    first_row = index // split_count * TILE_ROWS
    split = index % split_count
    first_token, token_count = get_token_span(request, cu_seqlens_ptr, q_len)
    row_count = token_count * HEADS
    prefix_len = tl.load(seq_lens_ptr + request) - token_count
    last_position = prefix_len + tl.minimum((first_row + (TILE_ROWS - 1)) // HEADS, token_count - 1)
    block_count = tl.where(exists & (first_row < row_count), tl.maximum(count_visible_blocks(last_position), 0), 0)
    first_block = split * block_count // split_count
    end_block = (split + 1) * block_count // split_count
    return request, first_token, first_row, row_count, prefix_len, first_block, end_block


@triton.jit
def get_row_ptrs(base_ptr, head_stride, token_stride, first_token, rows, HEADS: tl.constexpr):
    heads = (rows % HEADS).to(tl.int64)
    tokens = (first_token + rows // HEADS).to(tl.int64)
    return base_ptr + heads * head_stride + tokens * token_stride
