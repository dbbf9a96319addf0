"""Moves data between global memory and tensor core fragments, without passing through shared memory.

In an MMA of 64 rows, each of 4 warps has 16 rows, and a thread has 2 of those. Of each 8 columns, it has 2. The
permutations here only tell the compiler so: they cost no instruction on Hopper, and are correct on any device.

    fragment column   0 1 | 2 3 | 4  5  | 6  7  | 8 9 | 10 11 | ...
    thread             0  |  1  |   2   |   3   |  0  |   1   | ...
    channel           0 1 | 8 9 | 16 17 | 24 25 | 2 3 | 10 11 | ...    after `permute_channels`
"""

import triton
import triton.language as tl

from .device import DIM, INTERPRETED, NEG_INF, PAGE

MMA_ROWS = tl.constexpr(64)
CHUNK = tl.constexpr(32)  # channels that four threads read or write at once
PREDICATED_STORE_ASM = tl.constexpr("{ .reg .pred p; setp.ne.s32 p, $3, 0; @p st.global.f32 [$1], $2; }")


@triton.jit
def permute_channels(x):
    """Reorders 128 channels, so that 8 neighbours in memory belong to one thread. It is its own inverse."""
    return x.reshape(x.shape[0], 4, 4, 4, 2).permute(0, 1, 3, 2, 4).reshape(x.shape[0], DIM)


@triton.jit
def get_memory_order_rows():
    """The MMA row of each pointer of `load_rows` and `store_rows`."""
    index = tl.arange(0, MMA_ROWS)
    return index // 8 % 4 * 16 + index // 32 * 8 + index % 8


@triton.jit
def load_rows(row_ptrs, channel_stride):
    """[MMA_ROWS, DIM], with permuted channels."""
    channels = tl.arange(0, CHUNK)[None, :]
    chunks = [tl.load(row_ptrs[:, None] + (channels + chunk * CHUNK) * channel_stride) for chunk in (0, 1, 2, 3)]
    joined = tl.join(tl.join(chunks[0], chunks[2]), tl.join(chunks[1], chunks[3]))
    return permute_channels(joined.reshape(2, 4, 8, CHUNK, 4).permute(1, 0, 2, 4, 3).reshape(MMA_ROWS, DIM))


@triton.jit
def store_rows(row_ptrs, permuted, row_mask):
    """The inverse of `load_rows`."""
    in_memory_order = permute_channels(permuted).reshape(4, 2, 8, 4, CHUNK).permute(1, 0, 2, 4, 3)
    even, odd = in_memory_order.reshape(MMA_ROWS, CHUNK, 2, 2).split()
    first, third = even.split()
    second, fourth = odd.split()
    chunks = (first, second, third, fourth)
    for chunk in tl.static_range(4):
        channels = tl.arange(chunk * CHUNK, chunk * CHUNK + CHUNK)[None, :]
        tl.store(row_ptrs[:, None] + channels, chunks[chunk], mask=row_mask[:, None])


@triton.jit
def store_flat_tile(base_ptr, row_stride, channel_stride, x, row_count):
    """Stores `row_count` rows of a tile of few rows, in which a warp has 16 channels of each 64, and a thread 4."""
    VECTORS: tl.constexpr = x.numel // 4
    vectors = x.reshape(x.shape[0] // 8, 8, 8, 4, 4).permute(0, 2, 1, 3, 4).reshape(VECTORS, 4)
    vector = tl.arange(0, VECTORS)[:, None]
    row = vector // 256 * 8 + vector // 4 % 8
    channels = vector // 32 % 8 * 16 + vector % 4 * 4 + tl.arange(0, 4)[None, :]
    tl.store(base_ptr + row * row_stride + channels * channel_stride, vectors, mask=row < row_count)


@triton.jit
def store_row_values(ptrs, values, mask):
    """Stores an fp32 value for each row of an MMA, from the threads that hold it."""
    if INTERPRETED:
        tl.store(ptrs, values, mask=mask)
    else:
        operands = (ptrs.to(tl.int64), values, mask.to(tl.int32))
        tl.inline_asm_elementwise(PREDICATED_STORE_ASM, "=r,l,f,r", operands, tl.int32, False, 1)


@triton.jit
def keep_in_registers(x):
    """Triton sends a left operand of 16 bits through shared memory if it was loaded, but not if it was computed."""
    if not INTERPRETED:
        x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], x.dtype, True, 2)
    return x


@triton.jit
def apply_causal_mask(logits, last_keys, keys=None):
    """Masks each row's keys after `last_keys`. A Gluon caller passes `keys`, 0 to 127, in its own layout.

    Bits 1 and 2 of a key's index identify its thread. The other bits are constants, and so need no registers.
    """
    if keys is None:
        keys = tl.arange(0, PAGE)
    return tl.where((keys[None, :] & -7) <= last_keys[:, None] - (keys[None, :] & 6), logits, NEG_INF)
