"""Token-first attention. A program takes one token, one KV head and one split of their blocks."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..batch import HEAD_DIM, Batch, ceil_div
from .device import (
    DIM,
    ENTRIES_PER_LINE,
    INTERPRETED,
    LOG2_E,
    NEG_INF,
    PAGE,
    apply_scale,
    cast,
    count_visible_blocks,
    get_softmax_shift,
    launch_dependents,
    load_page,
    locate_token,
    log2,
    matmul,
    prefetch,
    reciprocal,
    wait_for_previous_grid,
)
from .launch import WARP_SIZE, Launch, get_length_tensors, get_plan, get_sm_count, step_kernel
from .merge import allocate_partials, plan_merge
from .operands import check_operands, get_addressable_bytes, get_cache_strides
from .tensor_core import store_flat_tile, store_row_values


@dataclass(frozen=True, kw_only=True)
class DecodeConfig:
    num_warps: int
    num_stages: int
    programs_per_sm: int
    max_programs_per_block: int


CONFIG = DecodeConfig(num_warps=4, num_stages=3, programs_per_sm=1, max_programs_per_block=2)
HALF_DIM = tl.constexpr(HEAD_DIM // 2)
PREFETCHED_LINES = tl.constexpr(256)  # of the page table
WIDEN = "{ .reg .b32 w; .reg .b16 a, b; prmt.b32 w, $1, 0, 0x3120; mov.b32 {a, b}, w; cvt.rn.f16x2.e4m3x2 $0, %s; }"
WIDEN_LOW_ASM = tl.constexpr(WIDEN % "a")
WIDEN_HIGH_ASM = tl.constexpr(WIDEN % "b")


@triton.jit
def _widen_byte(pairs, BYTE: tl.constexpr):
    """The low (0) or high (1) FP8 byte of each int16, as fp16."""
    if INTERPRETED:
        wide = cast((pairs >> (8 * BYTE)).to(tl.int8).to(tl.float8e4nv, bitcast=True), tl.float16)
    else:
        asm: tl.constexpr = WIDEN_HIGH_ASM if BYTE else WIDEN_LOW_ASM
        wide = tl.inline_asm_elementwise(asm, "=r,r", [pairs], tl.float16, True, 2)
    return wide


@triton.jit
def _load_halves(cache_ptr, strides, page, head, rows, row_mask, PART: tl.constexpr, TRANSPOSE: tl.constexpr):
    """K (part 0) or V (part 1), as two matrices of 64 channels.

    FP8 is loaded as int16 pairs, which shared memory can transpose, and splits into even and odd channels.
    """
    columns = tl.arange(0, HALF_DIM)  # first in each sum: the interpreter cannot add a tensor to a constant
    if cache_ptr.dtype.element_ty == tl.int16:
        pairs = load_page(cache_ptr, strides, page, head, rows, row_mask, columns + PART * HALF_DIM, TRANSPOSE)
        low = _widen_byte(pairs, 0)
        high = _widen_byte(pairs, 1)
    else:
        low = load_page(cache_ptr, strides, page, head, rows, row_mask, columns + PART * DIM, TRANSPOSE)
        high = load_page(cache_ptr, strides, page, head, rows, row_mask, columns + (PART * DIM + HALF_DIM), TRANSPOSE)
    return low, high


@triton.jit
def _split_halves(x, INTERLEAVED: tl.constexpr):
    ROWS: tl.constexpr = x.shape[0]
    return (x.reshape(ROWS, HALF_DIM, 2) if INTERLEAVED else x.reshape(ROWS, 2, HALF_DIM).permute(0, 2, 1)).split()


@triton.jit
def _join_halves(low, high, INTERLEAVED: tl.constexpr):
    joined = tl.join(low, high)
    return (joined if INTERLEAVED else joined.permute(0, 2, 1)).reshape(low.shape[0], DIM)


@step_kernel("table_row_stride", "blocks_per_split")
def token_attention_kernel(
    q_ptr, cache_ptr, blocks_ptr, out_ptr, lse_ptr, k_scale_ptr, v_scale_ptr, table_ptr, cu_seqlens_ptr, seq_lens_ptr,
    q_strides, cache_strides, block_strides, out_strides, table_row_stride, table_stride,
    request_count, q_len, scale, blocks_per_split,
    GROUP: tl.constexpr, ROWS: tl.constexpr, TOPK: tl.constexpr, SLOTS: tl.constexpr, KEYS: tl.constexpr,
    SINGLE_TILE: tl.constexpr,
):  # fmt: skip
    """Attends to `KEYS` keys in each of `blocks_per_split` blocks. Only a runtime loop loads K and V concurrently."""
    IS_FP8: tl.constexpr = cache_ptr.dtype.element_ty == tl.int16
    MMA_DTYPE: tl.constexpr = tl.float16 if IS_FP8 else tl.bfloat16
    if lse_ptr is not None:
        launch_dependents()  # the merge's launch takes longer than this kernel, and it reads nothing before its wait
    token = tl.program_id(0)
    head = tl.program_id(1)
    split = tl.program_id(2)
    rows = tl.arange(0, ROWS)[:, None]
    slots = tl.arange(0, SLOTS)
    entries = split // (PAGE // KEYS) * blocks_per_split + slots
    keys = split % (PAGE // KEYS) * KEYS + tl.arange(0, KEYS)
    request, position = locate_token(token, cu_seqlens_ptr, seq_lens_ptr, request_count, q_len)
    block_count = count_visible_blocks(position)
    table_ptr += request * table_row_stride
    q_ptrs = q_ptr + token.to(tl.int64) * q_strides[0] + (head * GROUP + tl.minimum(rows, GROUP - 1)) * q_strides[1]
    lines = tl.arange(0, PREFETCHED_LINES) * ENTRIES_PER_LINE
    prefetch(table_ptr + lines * table_stride, (split == 0) & (lines < block_count))
    prefetch(q_ptrs + tl.arange(0, 2)[None, :] * HALF_DIM * q_strides[2], split == 0)
    wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
    id_ptrs = blocks_ptr + token * block_strides[0] + head * block_strides[1] + entries * block_strides[2]
    ids = tl.load(id_ptrs, mask=(slots < blocks_per_split) & (entries < TOPK), other=-1)
    queries = tl.load(q_ptrs + tl.arange(0, DIM)[None, :] * q_strides[2])  # [ROWS, DIM]
    qk_scale = apply_scale(scale * LOG2_E, k_scale_ptr)
    v_scale = apply_scale(1.0, v_scale_ptr)
    is_valid = (ids >= 0) & (ids < block_count)
    pages = tl.load(table_ptr + ids * table_stride, mask=is_valid, other=0)
    key_counts = tl.where(is_valid, position + 1 - ids * PAGE, 0)
    q_low, q_high = _split_halves(cast(queries, MMA_DTYPE), IS_FP8)

    row_max = tl.full([ROWS, 1], NEG_INF, tl.float32)
    row_sum = tl.zeros([ROWS, HALF_DIM], tl.float32)  # the same in every column
    out_low = tl.zeros([ROWS, HALF_DIM], tl.float32)
    out_high = tl.zeros([ROWS, HALF_DIM], tl.float32)
    for slot in range(blocks_per_split):
        # Page ids come from registers, not memory, so that the loads of the pages can be pipelined.
        page = tl.sum(tl.where(slots == slot, pages, 0))
        key_mask = keys < tl.sum(tl.where(slots == slot, key_counts, 0))
        k_low, k_high = _load_halves(cache_ptr, cache_strides, page, head, keys, key_mask, 0, True)
        v_low, v_high = _load_halves(cache_ptr, cache_strides, page, head, keys, key_mask, 1, False)
        logits = matmul(q_high, k_high, matmul(q_low, k_low))  # [ROWS, KEYS]
        logits = tl.where(key_mask[None, :], logits * qk_scale, NEG_INF)
        new_max = tl.maximum(row_max, tl.max(logits, 1, keep_dims=True))
        shift = get_softmax_shift(new_max)
        if not SINGLE_TILE:
            correction = tl.exp2(row_max - shift)
            out_low *= correction
            out_high *= correction
            row_sum *= correction
        row_max = new_max
        weights = cast(tl.exp2(logits - shift), MMA_DTYPE)
        row_sum = matmul(weights, tl.full([KEYS, HALF_DIM], 1.0, MMA_DTYPE), row_sum)  # tl.sum would cross warps
        out_low = matmul(weights, v_low, out_low)
        out_high = matmul(weights, v_high, out_high)

    factor = reciprocal(row_sum) * v_scale
    output = cast(_join_halves(out_low * factor, out_high * factor, IS_FP8), out_ptr.dtype.element_ty)
    part = token.to(tl.int64) * tl.num_programs(2) + split
    out_ptr += part * out_strides[0] + head * GROUP * out_strides[1]
    store_flat_tile(out_ptr, out_strides[1], out_strides[2], output, GROUP)
    if lse_ptr is not None:
        lse_ptrs = (lse_ptr + (part * tl.num_programs(1) + head) * GROUP + rows).broadcast_to(row_sum.shape)
        store_row_values(lse_ptrs, row_max + log2(row_sum), (rows < GROUP) & (tl.arange(0, HALF_DIM)[None, :] == 0))


class DecodePlan(NamedTuple):
    attend: Launch
    merge: Launch | None  # None with one split
    partial_rows: int


def _choose_split_count(list_count: int, topk: int, device: torch.device) -> int:
    """The largest power of two that keeps all programs resident at once."""
    programs_per_list = CONFIG.programs_per_sm * get_sm_count(device) // max(list_count, 1)
    limit = min(programs_per_list, topk * CONFIG.max_programs_per_block)
    return 1 << max(limit.bit_length() - 1, 0)


def _view_as_16_bits(cache: Tensor) -> Tensor:
    return cache if cache.dtype == torch.bfloat16 else cache.view(torch.int16)


def _build_plan(
    batch: Batch, q: Tensor, cache: Tensor, blocks: Tensor, out: Tensor,
    k_scale: Tensor | None, v_scale: Tensor | None, scale: float, splits: int | None, _addressable_bytes: int,
) -> DecodePlan:  # fmt: skip
    check_operands(q, cache, blocks, out, k_scale, v_scale)
    token_count, kv_heads, topk = blocks.shape
    heads = q.shape[1]
    group = heads // kv_heads
    splits = splits or _choose_split_count(token_count * kv_heads, topk, q.device)
    programs_per_block = CONFIG.max_programs_per_block if splits >= topk * CONFIG.max_programs_per_block else 1
    blocks_per_split = ceil_div(topk, splits // programs_per_block)
    cache_strides = get_cache_strides(_view_as_16_bits(cache))
    out_strides = out.stride() if splits == 1 else (heads * HEAD_DIM, HEAD_DIM, 1)
    attend = Launch(
        token_attention_kernel, (token_count, kv_heads, splits),
        q.stride(), cache_strides, blocks.stride(), out_strides, *batch.block_table.stride(),
        batch.size, batch.max_q_len, scale, blocks_per_split,
        GROUP=group, ROWS=max(triton.next_power_of_2(group), 16), TOPK=topk,
        SLOTS=max(triton.next_power_of_2(blocks_per_split), WARP_SIZE), KEYS=PAGE.value // programs_per_block,
        SINGLE_TILE=blocks_per_split == 1,
        num_warps=CONFIG.num_warps, num_stages=min(CONFIG.num_stages, blocks_per_split + 1),
    )  # fmt: skip
    merge = None if splits == 1 else plan_merge(out, range(token_count), splits, torch.float32)
    return DecodePlan(attend, merge, token_count * splits * heads)


def sparse_decode(
    q: Tensor,
    cache: Tensor,
    blocks: Tensor,
    batch: Batch,
    out: Tensor,
    scale: float,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    splits: int | None = None,
) -> None:
    """Causal attention within each token's blocks, for steps with few tokens in each request.

    `q` and `out` are [tokens, heads, 128], `cache` is [pages, kv_heads, 128, 256], and `blocks` is int32
    [tokens, kv_heads, topk] with any strides. `splits` overrides the number of programs for each list of blocks.
    """
    tensors = (q, cache, blocks, out, k_scale, v_scale)
    plan = get_plan(_build_plan, batch, tensors, scale, splits, get_addressable_bytes(blocks))
    inputs = (q, _view_as_16_bits(cache), blocks)
    metadata = (k_scale, v_scale, batch.block_table, *get_length_tensors(batch))
    if plan.merge is None:
        plan.attend.run(*inputs, out, None, *metadata)
    else:
        partials = allocate_partials(out, plan.partial_rows, torch.float32)
        plan.attend.run(*inputs, *partials, *metadata)
        plan.merge.run(*partials, out)
