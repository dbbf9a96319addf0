"""Dense paged attention. A program takes a tile of one request's (token, head) rows that share a KV head."""

import triton
import triton.language as tl
from torch import Tensor

from ..batch import Batch, ceil_div
from .device import LOG2_E, NEG_INF, cast, get_softmax_shift, get_token_span, matmul, reciprocal, wait_for_previous_grid
from .launch import Launch, get_length_tensors, step_kernel

TILE_ELEMENTS = 128 * 64  # of queries, keys or values, so that every head size fits in shared memory


@triton.jit
def _load_keys(cache_ptr, strides, pages, head, rows, channels, mask, dtype: tl.constexpr):
    """What `mask` leaves out reads as 0, since it may hold NaN."""
    offsets = pages.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1] + rows * strides[2]
    return cast(tl.load(cache_ptr + offsets[:, None] + channels * strides[3], mask=mask, other=0.0), dtype)


@step_kernel("window")
def dense_attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, table_ptr, cu_seqlens_ptr, seq_lens_ptr,
    q_strides, key_strides, value_strides, out_strides, table_strides, request_count, q_len, scale, window,
    GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    first_row, request, head = tl.program_id(0) * ROWS, tl.program_id(1), tl.program_id(2)
    MMA_DTYPE: tl.constexpr = q_ptr.dtype.element_ty
    wait_for_previous_grid()
    start, count = get_token_span(request, cu_seqlens_ptr, q_len)
    if first_row >= count * GROUP:
        return
    prefix = tl.load(seq_lens_ptr + request) - count
    rows, channels = first_row + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    tokens, heads = (start + rows // GROUP).to(tl.int64)[:, None], (head * GROUP + rows % GROUP)[:, None]
    row_mask = (rows < count * GROUP)[:, None] & (channels < DIM)
    q_ptrs = q_ptr + tokens * q_strides[0] + heads * q_strides[1] + channels * q_strides[2]
    queries = tl.load(q_ptrs, mask=row_mask, other=0.0)  # [ROWS, WIDTH]
    end = prefix + tl.minimum((first_row + ROWS - 1) // GROUP + 1, count)

    row_max = tl.full([ROWS], NEG_INF, tl.float32)
    row_sum = tl.zeros([ROWS], tl.float32)
    output = tl.zeros([ROWS, WIDTH], tl.float32)
    for first_key in range(tl.maximum(prefix + first_row // GROUP - window + 1, 0), end, KEYS):
        key = first_key + tl.arange(0, KEYS)
        page_ptrs = table_ptr + request * table_strides[0] + key // PAGE * table_strides[1]
        pages = tl.load(page_ptrs, mask=key < end, other=0)
        key_mask = (key < end)[:, None] & (channels < DIM)
        k = _load_keys(k_ptr, key_strides, pages, head, key % PAGE, channels, key_mask, MMA_DTYPE)
        v = _load_keys(v_ptr, value_strides, pages, head, key % PAGE, channels, key_mask, MMA_DTYPE)
        distances = (prefix + rows // GROUP)[:, None] - key[None, :]
        logits = tl.where(
            (distances >= 0) & (distances < window), matmul(queries, tl.trans(k)) * scale * LOG2_E, NEG_INF
        )
        new_max = tl.maximum(row_max, tl.max(logits, 1))
        shift = get_softmax_shift(new_max)
        weights, correction = tl.exp2(logits - shift[:, None]), tl.exp2(row_max - shift)
        output = matmul(cast(weights, MMA_DTYPE), v, output * correction[:, None])
        row_sum = row_sum * correction + tl.sum(weights, 1)
        row_max = new_max
    out_ptrs = out_ptr + tokens * out_strides[0] + heads * out_strides[1] + channels * out_strides[2]
    tl.store(out_ptrs, cast(output * reciprocal(row_sum)[:, None], out_ptr.dtype.element_ty), mask=row_mask)


def dense_attention(
    q: Tensor, keys: Tensor, values: Tensor, batch: Batch, out: Tensor, scale: float, window: int | None = None
) -> None:
    """Causal attention. `q` and `out` are [tokens, heads, dim]; the caches are [pages, kv_heads, page_size, dim]."""
    _, kv_heads, page_size, dim = keys.shape
    if q.shape != out.shape or keys.shape != values.shape or q.shape[1] % kv_heads or q.shape[2] != dim:
        raise ValueError(f"q {list(q.shape)}, keys {list(keys.shape)}, values and out do not fit together")
    group, width = q.shape[1] // kv_heads, max(triton.next_power_of_2(dim), 16)
    tile = min(max(TILE_ELEMENTS // width, 16), 128)
    rows = min(tile, max(triton.next_power_of_2(batch.max_q_len * group), 16))
    launch = Launch(
        dense_attention_kernel, (ceil_div(batch.max_q_len * group, rows), batch.size, kv_heads),
        q.stride(), keys.stride(), values.stride(), out.stride(), batch.block_table.stride(),
        batch.size, batch.max_q_len, scale, window or 1 << 30,
        GROUP=group, DIM=dim, PAGE=page_size, WIDTH=width, ROWS=rows, KEYS=tile, num_warps=8 if rows == 128 else 4,
    )  # fmt: skip
    launch.run(q, keys, values, out, batch.block_table, *get_length_tensors(batch))
