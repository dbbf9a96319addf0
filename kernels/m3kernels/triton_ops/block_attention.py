"""Block-first attention: a program loads one block, and runs the tokens that selected it past it.

Each (token, block) entry gives one partial result. A row's arithmetic does not depend on its index in a list, so the
order of the router's atomics never shows in the output.
"""

import triton
import triton.language as tl

from .device import DIM, LOG2_E, PAGE, apply_scale, cast, load_page, matmul, wait_for_previous_grid
from .launch import step_kernel
from .routing import ENTRIES, JOB_FIELDS, JOBS, TAKEN_ITEMS, get_list_length_ptr
from .tensor_core import (
    MMA_ROWS,
    apply_causal_mask,
    get_memory_order_rows,
    keep_in_registers,
    load_rows,
    permute_channels,
    store_row_values,
    store_rows,
)

TAIL_SPLITS = tl.constexpr(3)


@triton.jit
def _load_job(workspace_ptr, job_ptr, split, split_count, request_count, job_size, STEP: tl.constexpr):
    """The list, request, first entry and entry count of one split of a job."""
    list_index, request, index_in_list, entry_index = [tl.load(job_ptr + field) for field in (0, 1, 2, 3)]
    list_length = tl.load(get_list_length_ptr(workspace_ptr, list_index, request, request_count))
    entry_count = tl.minimum(list_length - index_in_list, job_size)
    step_count = tl.cdiv(entry_count, STEP)
    start = step_count * split // split_count * STEP
    end = tl.minimum(step_count * (split + 1) // split_count * STEP, entry_count)
    return list_index, request, entry_index + start, end - start


@triton.jit
def _attend_to_block(
    q_ptr, cache_ptr, entries_ptr, partial_ptr, lse_ptr, q_strides, cache_strides,
    page, head, key_count, entry_count, q_len, qk_scale, v_scale,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, PADDED_GROUP: tl.constexpr, TOPK: tl.constexpr,
):  # fmt: skip
    """Spare rows repeat a real one, and store nothing. Queries are loaded one step ahead, and their entries two.

    Names that start with `io_` are in the row order of `load_rows` and `store_rows`.
    """
    STEP: tl.constexpr = MMA_ROWS // PADDED_GROUP
    V_DTYPE: tl.constexpr = tl.bfloat16 if cache_ptr.dtype.element_ty == tl.bfloat16 else tl.float16
    last_entry = entry_count - 1
    rows = tl.arange(0, MMA_ROWS)
    io_rows = get_memory_order_rows()
    io_heads = head * GROUP + tl.minimum(io_rows % PADDED_GROUP, GROUP - 1)
    q_ptrs = q_ptr + io_heads * q_strides[1]
    io_parts = tl.load(entries_ptr + tl.minimum(io_rows // PADDED_GROUP, last_entry)) // PAGE
    next_entries = tl.load(entries_ptr + tl.minimum(rows // PADDED_GROUP, last_entry))
    io_next_entries = tl.load(entries_ptr + tl.minimum(STEP + io_rows // PADDED_GROUP, last_entry))
    key_rows = tl.arange(0, PAGE)
    key_mask = key_rows < key_count
    keys = load_page(cache_ptr, cache_strides, page, head, key_rows, key_mask, tl.arange(0, DIM), False)
    values = load_page(cache_ptr, cache_strides, page, head, key_rows, key_mask, tl.arange(DIM, 2 * DIM), False)
    keys = permute_channels(cast(keys, tl.bfloat16)).T  # [DIM, PAGE]
    queries = load_rows(q_ptrs + (io_parts // TOPK).to(tl.int64) * q_strides[0], q_strides[2])  # [MMA_ROWS, DIM]
    values = permute_channels(cast(values, V_DTYPE))  # [PAGE, DIM]
    for start in range(0, entry_count, STEP):
        entries = next_entries
        io_next_parts = io_next_entries // PAGE
        next_entries = tl.load(entries_ptr + tl.minimum(start + STEP + rows // PADDED_GROUP, last_entry))
        io_next_entries = tl.load(entries_ptr + tl.minimum(start + 2 * STEP + io_rows // PADDED_GROUP, last_entry))
        logits = matmul(keep_in_registers(cast(queries, tl.bfloat16)), keys)  # [MMA_ROWS, PAGE]
        queries = load_rows(q_ptrs + (io_next_parts // TOPK).to(tl.int64) * q_strides[0], q_strides[2])
        tl.debug_barrier()  # or ptxas sinks those loads to their use
        if key_count - q_len < PAGE:
            logits = apply_causal_mask(logits, entries % PAGE)
        row_max = tl.max(logits, 1) * qk_scale
        weights = tl.exp2(logits * qk_scale - row_max[:, None])
        row_sum = tl.sum(weights, 1)
        output = cast(matmul(cast(weights, V_DTYPE), values) * (v_scale / row_sum)[:, None], tl.bfloat16)
        io_mask = (start + io_rows // PADDED_GROUP < entry_count) & (io_rows % PADDED_GROUP < GROUP)
        store_rows(partial_ptr + (io_parts * (KV_HEADS * GROUP) + io_heads) * DIM, output, io_mask)
        lse_ptrs = lse_ptr + entries // PAGE * (KV_HEADS * GROUP) + head * GROUP + rows % PADDED_GROUP
        row_mask = (start + rows // PADDED_GROUP < entry_count) & (rows % PADDED_GROUP < GROUP)
        store_row_values(lse_ptrs, row_max + tl.log2(row_sum), row_mask)
        io_parts = io_next_parts


@step_kernel("table_row_stride", "first_token", "token_count", "width", "job_size", "tail_jobs")
def block_attention_kernel(
    q_ptr, cache_ptr, workspace_ptr, partial_ptr, lse_ptr, k_scale_ptr, v_scale_ptr, table_ptr, seq_lens_ptr,
    q_strides, cache_strides, offsets, table_row_stride, table_stride, first_token, token_count, width,
    job_size, tail_jobs, request_count, q_len, scale,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, PADDED_GROUP: tl.constexpr, TOPK: tl.constexpr,
):  # fmt: skip
    """A persistent kernel. An item is a job, or a split of one.

    The last `tail_jobs` jobs are split, so that all SMs finish together. Few jobs are split until they fill the grid.
    """
    STEP: tl.constexpr = MMA_ROWS // PADDED_GROUP  # entries in one MMA
    q_ptr += first_token.to(tl.int64) * q_strides[0]
    qk_scale = apply_scale(scale * LOG2_E, k_scale_ptr)
    v_scale = apply_scale(1.0, v_scale_ptr)
    wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
    job_count = tl.load(workspace_ptr)
    whole_jobs = tl.maximum(job_count - tail_jobs, 0)
    filling_splits = tl.maximum(tl.num_programs(0) // tl.maximum(job_count, 1), 1)
    tail_splits = tl.minimum(tl.where(whole_jobs == 0, filling_splits, TAIL_SPLITS), job_size // STEP)
    item_count = whole_jobs + (job_count - whole_jobs) * tail_splits
    item = tl.program_id(0)
    while item < item_count:
        split_count = tl.where(item < whole_jobs, 1, tail_splits)
        tail_index = tl.maximum(item - whole_jobs, 0)
        job_ptr = workspace_ptr + offsets[JOBS] + (item - tail_index + tail_index // split_count) * JOB_FIELDS
        list_index, request, first_entry, entry_count = _load_job(
            workspace_ptr, job_ptr, tail_index % split_count, split_count, request_count, job_size, STEP
        )
        block = list_index % width
        page = tl.load(table_ptr + request * table_row_stride + block * table_stride)
        key_count = tl.load(seq_lens_ptr + request) - block * PAGE
        if entry_count > 0:
            entries_ptr = workspace_ptr + offsets[ENTRIES] + list_index.to(tl.int64) * token_count + first_entry
            _attend_to_block(
                q_ptr, cache_ptr, entries_ptr, partial_ptr, lse_ptr, q_strides, cache_strides,
                page, list_index // width, key_count, entry_count, q_len, qk_scale, v_scale,
                KV_HEADS, GROUP, PADDED_GROUP, TOPK,
            )  # fmt: skip
        item = item_count
        if item_count > tl.num_programs(0):
            item = tl.num_programs(0) + tl.atomic_add(workspace_ptr + TAKEN_ITEMS, 1, sem="relaxed")
