"""Index scores. A program holds a tile of (token, head) rows and streams a range of pages past it."""

from dataclasses import dataclass

import torch
import triton.language as tl
from torch import Tensor

from ..batch import HEAD_DIM, Batch, ceil_div
from ..views import view_extent
from .device import DIM, PAGE, matmul
from .launch import WARP_SIZE, Launch, can_use_gluon, get_length_tensors, get_plan, get_sm_count, step_kernel
from .score_hopper import index_score_hopper_kernel
from .score_schedule import get_row_ptrs, wait_and_assign_work
from .tensor_core import apply_causal_mask, store_row_values

REGISTERS_PER_SM = 65536


@dataclass(frozen=True, kw_only=True)
class ScoreConfig:
    num_warps: int  # each has 16 rows of an MMA
    mmas_per_page: int
    page_buffers: int
    programs_per_sm: int
    min_pages: int = 3  # for each program
    min_splits: int = 6  # for each tile, so that rounding leaves few SMs idle

    @property
    def mma_rows(self) -> int:
        return 16 * self.num_warps

    @property
    def max_registers(self) -> int:
        return min(REGISTERS_PER_SM // (self.programs_per_sm * self.num_warps * WARP_SIZE) // 8 * 8, 255)

    @property
    def tile_rows(self) -> int:
        return self.mma_rows * self.mmas_per_page


# By the bytes of a cache element.
DECODE_CONFIGS = {
    1: ScoreConfig(num_warps=4, mmas_per_page=1, page_buffers=4, programs_per_sm=3),
    2: ScoreConfig(num_warps=4, mmas_per_page=1, page_buffers=3, programs_per_sm=2),
}
SHORT_PREFILL_CONFIGS = {
    1: ScoreConfig(num_warps=4, mmas_per_page=2, page_buffers=3, programs_per_sm=3),
    2: ScoreConfig(num_warps=4, mmas_per_page=2, page_buffers=2, programs_per_sm=2),
}
LONG_PREFILL_CONFIGS = {
    1: ScoreConfig(num_warps=4, mmas_per_page=4, page_buffers=4, programs_per_sm=2),
    2: ScoreConfig(num_warps=8, mmas_per_page=2, page_buffers=4, programs_per_sm=1),
}
LONG_PREFILL_PAGES_PER_SM = 32  # counted once for each tile


@step_kernel("table_row_stride", "table_extent", "spare_programs")
def index_score_kernel(
    q_ptr, cache_ptr, scores_ptr, table_ptr, cu_seqlens_ptr, seq_lens_ptr,
    q_strides, cache_strides, score_strides, table_row_stride, table_stride, table_extent,
    request_count, q_len, spare_programs,
    HEADS: tl.constexpr, MMA_ROWS: tl.constexpr, MMAS: tl.constexpr, MAX_REQUESTS: tl.constexpr,
):  # fmt: skip
    request, first_token, first_row, row_count, prefix_len, first_block, end_block = wait_and_assign_work(
        table_ptr, table_extent, cu_seqlens_ptr, seq_lens_ptr, request_count, q_len, spare_programs,
        tl.arange(0, MAX_REQUESTS), HEADS, MMA_ROWS, MMAS,
    )  # fmt: skip
    if first_block >= end_block:
        return
    channels = tl.arange(0, DIM)
    queries = ()  # MMAS x [MMA_ROWS, DIM]
    for mma in tl.static_range(MMAS):
        rows = first_row + mma * MMA_ROWS + tl.arange(0, MMA_ROWS)
        row_ptrs = get_row_ptrs(q_ptr, q_strides[1], q_strides[0], first_token, rows, HEADS)[:, None]
        loaded = tl.load(row_ptrs + channels[None, :] * q_strides[2], mask=(rows < row_count)[:, None], other=0.0)
        queries += (loaded,)  # type: ignore[assignment]
    first_masked_block = (prefix_len + first_row // HEADS + 1) // PAGE
    key_offsets = tl.arange(0, PAGE)[None, :] * cache_strides[1] + channels[:, None] * cache_strides[2]
    for block in range(first_block, end_block):
        page = tl.load(table_ptr + request * table_row_stride + block * table_stride).to(tl.int64)
        keys = tl.load(cache_ptr + page * cache_strides[0] + key_offsets)  # [DIM, PAGE]
        for mma in tl.static_range(MMAS):
            mma_rows = first_row + mma * MMA_ROWS + tl.arange(0, MMA_ROWS)
            logits = matmul(queries[mma], keys)  # [MMA_ROWS, PAGE]
            if block >= first_masked_block:
                logits = apply_causal_mask(logits, prefix_len + mma_rows // HEADS - block * PAGE)
            score_ptrs = get_row_ptrs(scores_ptr, score_strides[0], score_strides[1], first_token, mma_rows, HEADS)
            store_row_values(score_ptrs + block, tl.max(logits, 1), mma_rows < row_count)


def _choose_config(batch: Batch, heads: int, element_bytes: int, sm_count: int) -> ScoreConfig:
    row_count = batch.max_q_len * heads
    if row_count <= DECODE_CONFIGS[element_bytes].tile_rows:
        return DECODE_CONFIGS[element_bytes]
    short_config = SHORT_PREFILL_CONFIGS[element_bytes]
    long_config = LONG_PREFILL_CONFIGS[element_bytes]
    page_count = ceil_div(row_count, long_config.tile_rows) * batch.max_blocks
    is_long = row_count > short_config.tile_rows and page_count >= LONG_PREFILL_PAGES_PER_SM * sm_count
    return long_config if is_long else short_config


def _pad_request_count(request_count: int) -> int:
    """1, 32, 256, 2048 and so on. Each value is a compiled variant."""
    padded = 1 if request_count == 1 else WARP_SIZE
    while padded < request_count:
        padded *= 8
    return padded


def _build_plan(batch: Batch, index_q: Tensor, index_cache: Tensor) -> tuple[Launch, tuple[int, int, int]]:
    if index_q.dtype != index_cache.dtype:
        raise ValueError(f"index queries are {index_q.dtype}, but the index cache is {index_cache.dtype}")
    token_count, heads, _ = index_q.shape
    width = batch.score_width
    sm_count = get_sm_count(index_q.device)
    config = _choose_config(batch, heads, index_cache.itemsize, sm_count)
    max_tiles_per_request = ceil_div(batch.max_q_len * heads, config.tile_rows)
    tile_count = min(max_tiles_per_request * batch.size, token_count * heads // config.tile_rows + batch.size)
    wave_size = config.programs_per_sm * sm_count
    whole_waves = ceil_div(tile_count * config.min_splits, wave_size) * wave_size
    program_count = min(whole_waves, tile_count * ceil_div(batch.max_blocks, config.min_pages))
    if config.mma_rows % heads == 0 and index_cache.stride(1) == HEAD_DIM and can_use_gluon(index_q, index_cache):
        kernel, pipeline = index_score_hopper_kernel, {"BUFFERS": config.page_buffers}
    else:
        # Triton gives half of the stages to the loads of the page ids.
        kernel, pipeline = index_score_kernel, {"num_stages": 2 * config.page_buffers - 1}
    launch = Launch(
        kernel, (program_count,),
        index_q.stride(), index_cache.stride(), (token_count * width, width),
        *batch.block_table.stride(), view_extent(batch.block_table),
        batch.size, batch.max_q_len, program_count - tile_count,
        HEADS=heads, MMA_ROWS=config.mma_rows, MMAS=config.mmas_per_page, MAX_REQUESTS=_pad_request_count(batch.size),
        num_warps=config.num_warps, maxnreg=config.max_registers, **pipeline,
    )  # fmt: skip
    return launch, (heads, token_count, width)


def index_score(index_q: Tensor, index_cache: Tensor, batch: Batch) -> Tensor:
    """Each block's largest causal dot product, as fp32 [heads, tokens, batch.score_width].

    `index_q` is [tokens, heads, 128] and `index_cache` is [pages, 128, 128], both bf16 or both E4M3.
    """
    launch, shape = get_plan(_build_plan, batch, (index_q, index_cache))
    scores = index_q.new_empty(shape, dtype=torch.float32)
    launch.run(index_q, index_cache, scores, batch.block_table, *get_length_tensors(batch))
    return scores
