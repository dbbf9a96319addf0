"""Device functions that the kernels share."""

import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from .. import batch
from . import launch

INTERPRETED = tl.constexpr(launch.INTERPRETED)
PAGE = tl.constexpr(batch.PAGE)
DIM = tl.constexpr(batch.HEAD_DIM)
LOG2_E = tl.constexpr(1.4426950408889634)
NEG_INF = tl.constexpr(float("-inf"))
MIN_ROW_SUM = tl.constexpr(1e-20)  # replaces the softmax denominator of a row with no key
ENTRIES_PER_LINE = tl.constexpr(32)  # page table entries in a cache line
PREFETCH_ASM = tl.constexpr("{ .reg .pred p; setp.ne.s32 p, $2, 0; @p prefetch.global.L2 [$1]; }")
RECIPROCAL_ASM = tl.constexpr("rcp.approx.ftz.f32 $0, $1;")
LOG2_ASM = tl.constexpr("lg2.approx.ftz.f32 $0, $1;")


@triton.jit
def wait_for_previous_grid(LAUNCH_DEPENDENTS: tl.constexpr = False):
    """Waits for the results of all earlier kernels.

    With `LAUNCH_DEPENDENTS`, the next kernel's CTAs may then become resident, which hides its launch. Before its own
    wait, that kernel may read whatever this one does not write, such as the lengths.
    """
    if not INTERPRETED:
        gdc_wait()
        if LAUNCH_DEPENDENTS:
            gdc_launch_dependents()


@triton.jit
def launch_dependents():
    """Lets the next kernel's CTAs become resident before this kernel's own wait."""
    if not INTERPRETED:
        gdc_launch_dependents()


@triton.jit
def prefetch(ptrs, mask):
    """Prefetches cache lines into L2. That is safe even while an earlier kernel writes them."""
    if not INTERPRETED:
        tl.inline_asm_elementwise(PREFETCH_ASM, "=r,l,r", (ptrs.to(tl.int64), mask.to(tl.int32)), tl.int32, False, 1)


@triton.jit
def get_token_span(request, cu_seqlens_ptr, q_len):
    """A request's first token and its token count."""
    if cu_seqlens_ptr is None:
        first_token = request * q_len
        token_count = q_len
    else:
        first_token = tl.load(cu_seqlens_ptr + request)
        token_count = tl.load(cu_seqlens_ptr + request + 1) - first_token
    return first_token, token_count


@triton.jit
def locate_token(token, cu_seqlens_ptr, seq_lens_ptr, request_count, q_len):
    """The request and position of a token, or of a vector of tokens. Padding has position -1."""
    if cu_seqlens_ptr is None:
        request = tl.minimum(token // q_len, request_count - 1)
        end_token = (request + 1) * q_len
    else:
        request = token * 0
        search_span = request_count
        while search_span > 1:
            half = search_span // 2
            request += tl.where(tl.load(cu_seqlens_ptr + request + half) <= token, half, 0)
            search_span -= half
        end_token = tl.load(cu_seqlens_ptr + request + 1)
    position = tl.load(seq_lens_ptr + request) - (end_token - token)
    return request, tl.where(token < end_token, tl.maximum(position, -1), -1)


@triton.jit
def count_visible_blocks(position):
    return (position + PAGE) // PAGE


@triton.jit
def popcount(words):
    """The set bits of each element of a uint32 vector."""
    if INTERPRETED:
        count = tl.sum((words[:, None] >> tl.arange(0, 32).to(tl.uint32)[None, :]) & 1, 1).to(tl.int32)
    else:
        count = libdevice.popc(words.to(tl.int32, bitcast=True))
    return count


@triton.jit
def cast(x, dtype: tl.constexpr):
    if INTERPRETED:
        # The interpreter converts soundly only through fp32, and truncates to bf16 where a GPU rounds.
        x = x.to(tl.float32)
        if dtype == tl.bfloat16:
            bits = x.to(tl.uint32, bitcast=True)
            rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16 << 16).to(tl.float32, bitcast=True)
            x = tl.where(x == x, rounded, x)
    elif x.dtype == tl.float8e4nv and dtype == tl.bfloat16:
        x = x.to(tl.float16).to(tl.float32)  # the direct conversion uses a slow unit
    return x.to(dtype)


@triton.jit
def matmul(a, b, accumulator=None):
    if INTERPRETED:
        # The interpreter would multiply bf16 bit patterns as integers.
        a = a.to(tl.float32)
        b = b.to(tl.float32)
    return tl.dot(a, b, accumulator)


@triton.jit
def apply_scale(value, scale_ptr):
    """`scale_ptr` points to a cache scale, or is None."""
    if scale_ptr is not None:
        value *= tl.load(scale_ptr)
    return value


@triton.jit
def get_softmax_shift(row_max):
    """What to subtract before exp2, so that a row with no key gives weights of 0, not NaN."""
    return tl.where(row_max == NEG_INF, 0.0, row_max)


@triton.jit
def reciprocal(row_sum):
    x = tl.maximum(row_sum, MIN_ROW_SUM, tl.PropagateNan.ALL)
    return 1.0 / x if INTERPRETED else tl.inline_asm_elementwise(RECIPROCAL_ASM, "=f,f", [x], tl.float32, True, 1)


@triton.jit
def log2(row_sum):
    x = tl.maximum(row_sum, MIN_ROW_SUM, tl.PropagateNan.ALL)
    return tl.log2(x) if INTERPRETED else tl.inline_asm_elementwise(LOG2_ASM, "=f,f", [x], tl.float32, True, 1)


@triton.jit
def load_page(cache_ptr, strides, page, head, rows, row_mask, columns, TRANSPOSE: tl.constexpr):
    """Some rows and columns of a page. Rows outside `row_mask` read as 0, since they may hold NaN."""
    row_axis: tl.constexpr = 0 if TRANSPOSE else 1
    page_ptr = cache_ptr + page.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1]
    offsets = tl.expand_dims(rows, row_axis) * strides[2] + tl.expand_dims(columns, 1 - row_axis) * strides[3]
    return tl.load(page_ptr + offsets, mask=tl.expand_dims(row_mask, row_axis), other=0.0)
