"""Attention to the blocks that a tile of tokens shares, in Gluon, for Hopper only.

The kernel is persistent and warp specialized. A producer warpgroup loads each block's K and V, widens FP8 to fp16,
and stores them in a ring of shared memory buffers. Each of two consumer warpgroups keeps the accumulators of 64
(token, head) rows in registers, and finally merges the partial results that `block_attention_kernel` wrote for them.

Queries stay in shared memory. As a register operand in a loop, ptxas 12.8 overwrites them with the softmax weights.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier

from .device import DIM, LOG2_E, NEG_INF, PAGE, apply_scale, get_softmax_shift, reciprocal, wait_for_previous_grid
from .gluon_support import copy_to_shared_async, get_quad_layout, sync_warps
from .launch import step_kernel
from .routing import BLOCK_FIELDS, TILE_FIELDS, TILES, TOKENS
from .tensor_core import MMA_ROWS, apply_causal_mask

BUFFERS = gl.constexpr(6)  # of [PAGE, DIM] each
PARTS_IN_FLIGHT = gl.constexpr(4)  # partial results that a row loads at once
TILE_ROWS = gl.constexpr(2 * MMA_ROWS.value)
MMA_LAYOUT = gl.constexpr(gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 128, 16]))
OPERAND_LAYOUT = gl.constexpr(gl.DotOperandLayout(operand_index=0, parent=MMA_LAYOUT.value, k_width=2))
QUAD_LAYOUT = gl.constexpr(get_quad_layout(4))
SHARED_LAYOUT = gl.constexpr(gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2))
# A quarter of a warp stores to two rows, whose swizzles differ, so its 16-byte stores have no bank conflict.
FP8_LAYOUT = gl.constexpr(gl.BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0]))  # of int32 words
BF16_LAYOUT = gl.constexpr(gl.BlockedLayout([1, 8], [2, 16], [4, 1], [1, 0]))
# The rows of MMA_LAYOUT, with 8 adjacent channels in each thread, for 16-byte global loads and stores.
IO_LAYOUT = gl.constexpr(
    gl.DistributedLinearLayout(
        reg_bases=[[0, 1], [0, 2], [0, 4], [8, 0], [0, 32], [0, 64]],
        lane_bases=[[0, 8], [0, 16], [1, 0], [2, 0], [4, 0]],
        warp_bases=[[16, 0], [32, 0]],
        block_bases=[],
        shape=[64, 128],
    )
)
WIDEN_ASM = gl.constexpr("""{
    .reg .b16 low, high; .reg .b32 first, second;
    mov.b32 {low, high}, $4;
    cvt.rn.f16x2.e4m3x2 first, low;
    cvt.rn.f16x2.e4m3x2 second, high;
    mov.b32 {$0, $1}, first;
    mov.b32 {$2, $3}, second;
}""")


@gluon.jit
def _acquire_empty(ring, step):
    buffers, _, empty_barriers = ring
    mbarrier.wait(empty_barriers.index(step % BUFFERS), (step // BUFFERS & 1) ^ 1)
    return buffers.index(step % BUFFERS)


@gluon.jit
def _release_full(ring, step):
    hopper.fence_async_shared()
    sync_warps()
    mbarrier.arrive(ring[1].index(step % BUFFERS))


@gluon.jit
def _acquire_full(ring, step):
    buffers, full_barriers, _ = ring
    mbarrier.wait(full_barriers.index(step % BUFFERS), step // BUFFERS & 1)
    return buffers.index(step % BUFFERS)


@gluon.jit
def _release_empty(ring, step):
    sync_warps()
    mbarrier.arrive(ring[2].index(step % BUFFERS))


@gluon.jit
def _get_key_ptrs(head_ptr, strides, fields):
    """Pointers to K of a listed block, and the mask of its written rows. The others may hold NaN.

    FP8 is addressed in int32 words, since a loop carries each 8-bit element in a register of its own.
    """
    page, key_count = fields
    page_ptr = head_ptr + page.to(gl.int64) * strides[0]
    if head_ptr.dtype.element_ty == gl.bfloat16:
        rows = gl.arange(0, PAGE, gl.SliceLayout(1, BF16_LAYOUT))[:, None]
        ptrs = page_ptr + rows * strides[2] + gl.arange(0, DIM, gl.SliceLayout(0, BF16_LAYOUT))[None, :]
    else:
        rows = gl.arange(0, PAGE, gl.SliceLayout(1, FP8_LAYOUT))[:, None]
        words = gl.arange(0, DIM // 4, gl.SliceLayout(0, FP8_LAYOUT))[None, :]
        ptrs = page_ptr.to(gl.pointer_type(gl.int32)) + rows * (strides[2] // 4) + words
    return ptrs, rows < key_count


@gluon.jit
def _widen_words(words):
    """[PAGE, DIM] fp16, from words of four E4M3 values."""
    x = gl.inline_asm_elementwise(
        WIDEN_ASM, "=h,=h,=h,=h,r", [words], (gl.float16, gl.float16, gl.float16, gl.float16), True, 1
    )
    return gl.join(gl.join(x[0], x[2]), gl.join(x[1], x[3])).reshape(PAGE, DIM)


@gluon.jit
def _load_field_pair(ptr):
    return gl.load(ptr), gl.load(ptr + 1)


@gluon.jit
def _copy_blocks(ring, step, head_ptr, cache_strides, fields_ptr, block_count):
    fields = _load_field_pair(fields_ptr)
    for index in range(block_count):
        key_ptrs, mask = _get_key_ptrs(head_ptr, cache_strides, fields)
        fields = _load_field_pair(fields_ptr + (index + 1) * BLOCK_FIELDS)
        for part in gl.static_range(2):
            copy_to_shared_async(_acquire_empty(ring, step + 2 * index + part), key_ptrs + part * DIM, mask)
            async_copy.commit_group()
        for part in gl.static_range(2):
            async_copy.wait_group(1 - part)
            _release_full(ring, step + 2 * index + part)


@gluon.jit
def _widen_blocks(ring, step, head_ptr, cache_strides, fields_ptr, block_count):
    """The next block's loads are in flight while this one is widened and stored."""
    key_ptrs, mask = _get_key_ptrs(head_ptr, cache_strides, _load_field_pair(fields_ptr))
    page, key_count = _load_field_pair(fields_ptr + BLOCK_FIELDS)
    keys = gl.load(key_ptrs, mask, 0)  # [PAGE, DIM // 4]
    values = gl.load(key_ptrs + DIM // 4, mask, 0)
    for index in range(block_count):
        next_fields = (page, gl.where(index + 1 < block_count, key_count, 0))
        next_ptrs, next_mask = _get_key_ptrs(head_ptr, cache_strides, next_fields)
        page, key_count = _load_field_pair(fields_ptr + (index + 2) * BLOCK_FIELDS)
        _acquire_empty(ring, step + 2 * index).store(_widen_words(keys))
        _release_full(ring, step + 2 * index)
        keys = gl.load(next_ptrs, next_mask, 0)
        _acquire_empty(ring, step + 2 * index + 1).store(_widen_words(values))
        _release_full(ring, step + 2 * index + 1)
        values = gl.load(next_ptrs + DIM // 4, next_mask, 0)


@gluon.jit
def _produce(ring, cache_ptr, tiles_ptr, cache_strides, item_count, KV_HEADS: gl.constexpr):
    step = 0
    for item in range(gl.program_id(0), item_count, gl.num_programs(0)):
        head_ptr = cache_ptr + (item % KV_HEADS).to(gl.int64) * cache_strides[1]
        tile_ptr = tiles_ptr + item * TILE_FIELDS
        block_count = gl.load(tile_ptr)
        if cache_ptr.dtype.element_ty == gl.bfloat16:
            _copy_blocks(ring, step, head_ptr, cache_strides, tile_ptr + BLOCK_FIELDS, block_count)
        else:
            _widen_blocks(ring, step, head_ptr, cache_strides, tile_ptr + BLOCK_FIELDS, block_count)
        step += 2 * block_count


@gluon.jit
def _sum_within_threads(x):
    """[MMA_ROWS, 4]: the sum over each thread's columns. Unlike a whole row's sum, it needs no shuffle."""
    sums = gl.sum(gl.sum(x.reshape(MMA_ROWS, PAGE // 8, 4, 2), 3), 1)
    return gl.convert_layout(sums, QUAD_LAYOUT, assert_trivial=True)


@gluon.jit
def _update_softmax(logits, row_max, row_sum, fields, tile_tokens, positions, first_position, qk_scale):
    """One step of online softmax. Rows whose token did not select the block get weights of 0."""
    first_key, token_mask = fields
    if first_key + PAGE - 1 > first_position:
        logits = apply_causal_mask(logits, positions - first_key, gl.arange(0, PAGE, gl.SliceLayout(0, MMA_LAYOUT)))
    is_selected = (token_mask >> tile_tokens & 1) != 0
    new_max = gl.where(is_selected, gl.maximum(row_max, gl.max(logits, 1) * qk_scale), row_max)
    shift = get_softmax_shift(new_max)
    weights = gl.exp2(logits * qk_scale - gl.where(is_selected, shift, -NEG_INF)[:, None])
    correction = gl.exp2(row_max - shift)
    row_sum *= gl.convert_layout(correction, gl.SliceLayout(1, QUAD_LAYOUT), assert_trivial=True)[:, None]
    return weights, new_max, row_sum + _sum_within_threads(weights), correction


@gluon.jit
def _attend_to_list(ring, step, queries, tile_ptr, tile_tokens, positions, qk_scale):
    """Each row's unnormalized output, maximum and sum, whether it selected any listed block, and the next step."""
    fields_ptr = tile_ptr + BLOCK_FIELDS + 2
    block_count = gl.load(tile_ptr)
    fields = _load_field_pair(fields_ptr)
    first_position = gl.min(positions, 0)
    row_max = gl.full([MMA_ROWS], NEG_INF, gl.float32, gl.SliceLayout(1, MMA_LAYOUT))
    row_sum = gl.zeros([MMA_ROWS, 4], gl.float32, QUAD_LAYOUT)
    output = gl.zeros([MMA_ROWS, DIM], gl.float32, MMA_LAYOUT)
    all_token_masks = 0
    unused = gl.zeros([MMA_ROWS, PAGE], gl.float32, MMA_LAYOUT)
    for index in range(block_count):
        next_fields = _load_field_pair(fields_ptr + (index + 1) * BLOCK_FIELDS)
        keys = _acquire_full(ring, step).permute((1, 0))  # [DIM, PAGE]
        pending_logits = hopper.warpgroup_mma(queries, keys, unused, use_acc=False, is_async=True)
        logits = hopper.warpgroup_mma_wait(0, deps=[pending_logits])
        weights, row_max, row_sum, correction = _update_softmax(
            logits, row_max, row_sum, fields, tile_tokens, positions, first_position, qk_scale
        )
        output *= correction[:, None]
        operand = gl.convert_layout(weights.to(queries.dtype), OPERAND_LAYOUT, assert_trivial=True)
        pending_output = hopper.warpgroup_mma(operand, _acquire_full(ring, step + 1), output, is_async=True)
        _release_empty(ring, step)
        output, operand = hopper.warpgroup_mma_wait(0, deps=[pending_output, operand])
        _release_empty(ring, step + 1)
        all_token_masks |= fields[1]
        fields = next_fields
        step += 2
    row_sum_total = gl.convert_layout(gl.sum(row_sum, 1), gl.SliceLayout(1, MMA_LAYOUT), assert_trivial=True)
    return output, row_max, row_sum_total, (all_token_masks >> tile_tokens & 1) != 0, step


@gluon.jit
def _to_io_rows(x):
    return gl.convert_layout(x, gl.SliceLayout(1, IO_LAYOUT), assert_trivial=True)


@gluon.jit
def _merge_partials(output, row_max, row_sum, partial_ptr, lse_ptr, first_rows, part_counts, HEADS: gl.constexpr):
    """Continues the online softmax over each row's partial results, and normalizes."""
    channels = gl.arange(0, DIM, gl.SliceLayout(0, IO_LAYOUT))[None, :]
    for first_part in range(0, gl.max(part_counts, 0), PARTS_IN_FLIGHT):
        parts = ()
        new_max = row_max
        for offset in gl.static_range(PARTS_IN_FLIGHT):
            rows = first_rows + (first_part + offset) * HEADS
            mask = first_part + offset < part_counts
            lse = gl.load(lse_ptr + rows, mask, NEG_INF)
            values = gl.load(partial_ptr + rows[:, None] * DIM + channels, mask[:, None], 0.0)
            new_max = gl.maximum(new_max, lse)
            parts += ((lse, values),)  # type: ignore[assignment]
        shift = get_softmax_shift(new_max)
        correction = gl.exp2(row_max - shift)
        output *= correction[:, None]
        row_sum *= correction
        row_max = new_max
        for offset in gl.static_range(PARTS_IN_FLIGHT):
            weight = gl.exp2(parts[offset][0] - shift)
            row_sum += weight
            output += weight[:, None] * parts[offset][1].to(gl.float32)
    return output * reciprocal(row_sum)[:, None]


@gluon.jit
def _consume(
    ring, staging, pointers, scalars, FIRST_ROW: gl.constexpr,
    KV_HEADS: gl.constexpr, GROUP: gl.constexpr, PADDED_GROUP: gl.constexpr, TOPK: gl.constexpr,
):  # fmt: skip
    """`staging` holds the queries, and later changes the output's layout."""
    q_ptr, out_ptr, partial_ptr, lse_ptr, tiles_ptr, tokens_ptr = pointers
    q_strides, out_strides, token_count, item_count, qk_scale, v_scale = scalars
    HEADS: gl.constexpr = KV_HEADS * GROUP
    TILE_TOKENS: gl.constexpr = TILE_ROWS // PADDED_GROUP
    rows = FIRST_ROW + gl.arange(0, MMA_ROWS, gl.SliceLayout(1, MMA_LAYOUT))
    channels = gl.arange(0, DIM, gl.SliceLayout(0, IO_LAYOUT))[None, :]
    step = 0
    for item in range(gl.program_id(0), item_count, gl.num_programs(0)):
        # Spare rows repeat a real one, and store nothing.
        kv_head = item % KV_HEADS
        unclamped_tokens = item // KV_HEADS * TILE_TOKENS + rows // PADDED_GROUP
        tokens = gl.minimum(unclamped_tokens, token_count - 1)
        heads = kv_head * GROUP + gl.minimum(rows % PADDED_GROUP, GROUP - 1)
        positions, part_counts = _load_field_pair(tokens_ptr + (tokens * KV_HEADS + kv_head) * 2)
        q_offsets = _to_io_rows(tokens.to(gl.int64) * q_strides[0] + heads * q_strides[1])
        staging.store(gl.load(q_ptr + q_offsets[:, None] + channels).to(staging.dtype))
        hopper.fence_async_shared()
        sync_warps()
        output, row_max, row_sum, has_blocks, step = _attend_to_list(
            ring, step, staging, tiles_ptr + item * TILE_FIELDS, rows // PADDED_GROUP, positions, qk_scale
        )

        # A row without a shared block may belong to another request, whose NaN it must not inherit.
        normalized = gl.where(has_blocks[:, None], output * reciprocal(row_sum)[:, None], 0.0)
        staging.store(normalized.to(staging.dtype))
        row_sum = _to_io_rows(gl.where(has_blocks, row_sum, 0.0))
        merged = staging.load(IO_LAYOUT).to(gl.float32) * (row_sum * v_scale)[:, None]
        wait_for_previous_grid(LAUNCH_DEPENDENTS=True)
        first_rows = _to_io_rows(tokens * (TOPK * HEADS) + heads)
        merged = _merge_partials(
            merged, _to_io_rows(row_max), row_sum, partial_ptr, lse_ptr, first_rows, _to_io_rows(part_counts), HEADS
        )
        out_offsets = _to_io_rows(tokens.to(gl.int64) * out_strides[0] + heads * out_strides[1])
        row_mask = _to_io_rows((unclamped_tokens < token_count) & (rows % PADDED_GROUP < GROUP))
        gl.store(out_ptr + out_offsets[:, None] + channels, merged.to(out_ptr.dtype.element_ty), row_mask[:, None])


@step_kernel("first_token", "token_count", "item_count", jit=gluon.jit)
def shared_attention_kernel(
    q_ptr, cache_ptr, workspace_ptr, partial_ptr, lse_ptr, k_scale_ptr, v_scale_ptr, out_ptr,
    q_strides, cache_strides, out_strides, offsets, first_token, token_count, item_count, scale,
    KV_HEADS: gl.constexpr, GROUP: gl.constexpr, PADDED_GROUP: gl.constexpr, TOPK: gl.constexpr,
    CONSUMER_REGISTERS: gl.constexpr, PRODUCER_REGISTERS: gl.constexpr,
):  # fmt: skip
    """An item is one tile of one KV head. Only the merge waits for the previous kernel, which writes nothing else."""
    MMA_DTYPE: gl.constexpr = gl.bfloat16 if cache_ptr.dtype.element_ty == gl.bfloat16 else gl.float16
    buffers = gl.allocate_shared_memory(MMA_DTYPE, [BUFFERS, PAGE, DIM], SHARED_LAYOUT)
    first_staging = gl.allocate_shared_memory(MMA_DTYPE, [MMA_ROWS, DIM], SHARED_LAYOUT)
    second_staging = gl.allocate_shared_memory(MMA_DTYPE, [MMA_ROWS, DIM], SHARED_LAYOUT)
    full_barriers = gl.allocate_shared_memory(gl.int64, [BUFFERS, 1], mbarrier.MBarrierLayout())
    empty_barriers = gl.allocate_shared_memory(gl.int64, [BUFFERS, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(BUFFERS):
        mbarrier.init(full_barriers.index(index), count=1)
        mbarrier.init(empty_barriers.index(index), count=2)
    ring = (buffers, full_barriers, empty_barriers)
    tiles_ptr = workspace_ptr + offsets[TILES]
    q_ptr += first_token.to(gl.int64) * q_strides[0]
    out_ptr += first_token.to(gl.int64) * out_strides[0]
    pointers = (q_ptr, out_ptr, partial_ptr, lse_ptr, tiles_ptr, workspace_ptr + offsets[TOKENS])
    qk_scale = apply_scale(scale * LOG2_E, k_scale_ptr)
    scalars = (q_strides, out_strides, token_count, item_count, qk_scale, gl.to_tensor(apply_scale(1.0, v_scale_ptr)))
    gl.warp_specialize(
        [
            (_consume, (ring, first_staging, pointers, scalars, 0, KV_HEADS, GROUP, PADDED_GROUP, TOPK)),
            (_consume, (ring, second_staging, pointers, scalars, 64, KV_HEADS, GROUP, PADDED_GROUP, TOPK)),
            (_produce, (ring, cache_ptr, tiles_ptr, cache_strides, item_count, KV_HEADS)),
        ],
        [4, 4],
        [CONSUMER_REGISTERS, PRODUCER_REGISTERS],
    )
