"""The scorer's loop in Gluon, for Hopper. Unlike Triton's pipeliner, it starts all first loads at once, and it
reduces one MMA's logits while the next MMA runs.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy

from .device import DIM, PAGE
from .gluon_support import copy_to_shared_async, get_quad_layout, sync_warps
from .launch import step_kernel
from .score_schedule import get_row_ptrs, wait_and_assign_work
from .tensor_core import apply_causal_mask

STORED_BLOCKS = gl.constexpr(4)  # adjacent scores in one store, one from each thread that holds the row


@gluon.constexpr_function
def _get_copy_layout(bits, warps):
    """16 bytes for each thread, and whole rows for each warp."""
    vector = 128 // bits
    return gl.BlockedLayout([1, vector], [32 * vector // 128, 128 // vector], [warps, 1], [1, 0])


@gluon.constexpr_function
def _get_mma_layout(bits, warps):
    return gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[warps, 1], instr_shape=[16, 128, 256 // bits])


@gluon.jit
def _start_page_copy(buffer, cache_ptr, page_stride, page, is_needed):
    LAYOUT: gl.constexpr = _get_copy_layout(buffer.dtype.primitive_bitwidth, gl.num_warps())
    if is_needed:
        rows = gl.arange(0, PAGE, gl.SliceLayout(1, LAYOUT))[:, None]
        channels = gl.arange(0, DIM, gl.SliceLayout(0, LAYOUT))[None, :]
        page_ptr = cache_ptr + page.to(gl.int64) * page_stride
        copy_to_shared_async(buffer, page_ptr + (rows * DIM + channels))
    async_copy.commit_group()


@gluon.jit
def _start_mma(queries, keys, LAYOUT: gl.constexpr):
    unused = gl.full([queries.shape[0], PAGE], 0.0, gl.float32, LAYOUT)
    return hopper.warpgroup_mma(queries, keys.permute((1, 0)), unused, use_acc=False, is_async=True)


@gluon.jit
def _score_pages(
    query_buffers, key_buffers, cache, table, scores, work, next_page, HEADS: gl.constexpr, MMAS: gl.constexpr
):  # fmt: skip
    """The copies of the first `BUFFERS` pages have started, and `next_page` follows them."""
    MMA_ROWS: gl.constexpr = query_buffers.shape[1]
    MMA_TOKENS: gl.constexpr = MMA_ROWS // HEADS
    BUFFERS: gl.constexpr = key_buffers.shape[0]
    LAYOUT: gl.constexpr = _get_mma_layout(key_buffers.dtype.primitive_bitwidth, gl.num_warps())
    STORE_LAYOUT: gl.constexpr = get_quad_layout(gl.num_warps())
    cache_ptr, page_stride = cache
    table_ptr, table_stride = table
    scores_ptr, score_strides = scores
    first_token, first_row, row_count, prefix_len, first_block, end_block = work
    first_masked_block = (prefix_len + first_row // HEADS + 1) // PAGE
    positions = prefix_len + (first_row + gl.arange(0, MMA_ROWS, gl.SliceLayout(1, LAYOUT))) // HEADS
    keys = gl.arange(0, PAGE, gl.SliceLayout(0, LAYOUT))
    store_rows = first_row + gl.arange(0, MMA_ROWS, gl.SliceLayout(1, STORE_LAYOUT))[:, None]
    lanes = gl.arange(0, STORED_BLOCKS, gl.SliceLayout(0, STORE_LAYOUT))[None, :]
    row_ptrs = get_row_ptrs(scores_ptr, score_strides[0], score_strides[1], first_token, store_rows, HEADS)
    collected = ()
    for _ in gl.static_range(MMAS):
        collected += (gl.zeros([MMA_ROWS, STORED_BLOCKS], gl.float32, STORE_LAYOUT),)  # type: ignore[assignment]
    for block in range(first_block, end_block):
        page = next_page
        next_page = gl.load(table_ptr + (block + BUFFERS + 1) * table_stride, block + BUFFERS + 1 < end_block, 0)
        buffer = key_buffers.index((block - first_block) % BUFFERS)
        async_copy.wait_group(BUFFERS - 1)
        sync_warps()
        pending = _start_mma(query_buffers.index(0), buffer, LAYOUT)
        updated = ()
        for mma in gl.static_range(MMAS):
            if mma + 1 < MMAS:
                next_pending = _start_mma(query_buffers.index(mma + 1), buffer, LAYOUT)
                logits = hopper.warpgroup_mma_wait(1, deps=[pending])  # [MMA_ROWS, PAGE]
                pending = next_pending
            else:
                logits = hopper.warpgroup_mma_wait(0, deps=[pending])
                sync_warps()
                _start_page_copy(buffer, cache_ptr, page_stride, page, block + BUFFERS < end_block)
            if block >= first_masked_block:
                logits = apply_causal_mask(logits, positions - (block * PAGE - mma * MMA_TOKENS), keys)
            block_max = gl.convert_layout(gl.max(logits, 1), gl.SliceLayout(1, STORE_LAYOUT), assert_trivial=True)
            merged = gl.where(lanes == block % STORED_BLOCKS, block_max[:, None], collected[mma])
            updated += (merged,)  # type: ignore[assignment]
        collected = updated
        if ((block + 1) % STORED_BLOCKS == 0) | (block + 1 == end_block):
            blocks = block - block % STORED_BLOCKS + lanes
            block_mask = (blocks >= first_block) & (blocks <= block)
            score_ptrs = row_ptrs + blocks
            for mma in gl.static_range(MMAS):
                gl.store(score_ptrs, collected[mma], (store_rows < row_count - mma * MMA_ROWS) & block_mask)
                score_ptrs += MMA_TOKENS * score_strides[1]


@step_kernel("table_row_stride", "table_extent", "spare_programs", jit=gluon.jit)
def index_score_hopper_kernel(
    q_ptr, cache_ptr, scores_ptr, table_ptr, cu_seqlens_ptr, seq_lens_ptr,
    q_strides, cache_strides, score_strides, table_row_stride, table_stride, table_extent,
    request_count, q_len, spare_programs,
    HEADS: gl.constexpr, MMA_ROWS: gl.constexpr, MMAS: gl.constexpr, MAX_REQUESTS: gl.constexpr, BUFFERS: gl.constexpr,
):  # fmt: skip
    DTYPE: gl.constexpr = cache_ptr.dtype.element_ty
    COPY_LAYOUT: gl.constexpr = _get_copy_layout(DTYPE.primitive_bitwidth, gl.num_warps())
    SHARED_LAYOUT: gl.constexpr = gl.NVMMASharedLayout(128, DTYPE.primitive_bitwidth, rank=2)
    LANE_LAYOUT: gl.constexpr = gl.BlockedLayout([1], [32], [gl.num_warps()], [0])
    request, first_token, first_row, row_count, prefix_len, first_block, end_block = wait_and_assign_work(
        table_ptr, table_extent, cu_seqlens_ptr, seq_lens_ptr, request_count, q_len, spare_programs,
        gl.arange(0, MAX_REQUESTS, LANE_LAYOUT), HEADS, MMA_ROWS, MMAS,
    )  # fmt: skip
    if first_block >= end_block:
        return
    table_ptr += request * table_row_stride
    pages = ()
    for index in gl.static_range(BUFFERS + 1):
        page = gl.load(table_ptr + (first_block + index) * table_stride, first_block + index < end_block, 0)
        pages += (page,)  # type: ignore[assignment]

    query_buffers = gl.allocate_shared_memory(DTYPE, [MMAS, MMA_ROWS, DIM], SHARED_LAYOUT)
    key_buffers = gl.allocate_shared_memory(DTYPE, [BUFFERS, PAGE, DIM], SHARED_LAYOUT)
    channels = gl.arange(0, DIM, gl.SliceLayout(0, COPY_LAYOUT))[None, :]
    for mma in gl.static_range(MMAS):
        rows = first_row + mma * MMA_ROWS + gl.arange(0, MMA_ROWS, gl.SliceLayout(1, COPY_LAYOUT))[:, None]
        row_ptrs = get_row_ptrs(q_ptr, q_strides[1], q_strides[0], first_token, rows, HEADS)
        copy_to_shared_async(query_buffers.index(mma), row_ptrs + channels, rows < row_count)
    async_copy.commit_group()
    for index in gl.static_range(BUFFERS):
        is_needed = first_block + index < end_block
        _start_page_copy(key_buffers.index(index), cache_ptr, cache_strides[0], pages[index], is_needed)

    cache = (cache_ptr, cache_strides[0])
    table = (table_ptr, table_stride)
    scores = (scores_ptr, score_strides)
    work = (first_token, first_row, row_count, prefix_len, first_block, end_block)
    if MMAS > 1 and row_count - first_row > MMA_ROWS:
        _score_pages(query_buffers, key_buffers, cache, table, scores, work, pages[BUFFERS], HEADS, MMAS)
    else:
        _score_pages(query_buffers, key_buffers, cache, table, scores, work, pages[BUFFERS], HEADS, 1)
