"""Prefill attention: clear the counters, route the blocks, attend block-first, then finish each row.

On Hopper the last kernel attends to each tile's shared blocks and merges the partial results of the other blocks.
Elsewhere, and in short steps, no block is shared and the last kernel only merges.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from ..batch import HEAD_DIM, Batch, ceil_div
from . import routing
from .block_attention import block_attention_kernel
from .decode import sparse_decode
from .launch import ALIGNMENT, Launch, can_use_gluon, get_length_tensors, get_plan, get_sm_count
from .merge import allocate_partials, plan_merge
from .operands import check_operands, get_addressable_bytes, get_cache_strides
from .shared_attention import TILE_ROWS, shared_attention_kernel
from .tensor_core import MMA_ROWS


@dataclass(frozen=True, kw_only=True)
class BlockConfig:
    programs_per_sm: int
    max_registers: int
    jobs_per_sm: int
    tail_jobs_per_sm: int
    min_job_steps: int
    max_job_steps: int
    min_tokens_per_block: float  # with fewer, token-first attention moves less memory


@dataclass(frozen=True, kw_only=True)
class SharedConfig:
    consumer_registers: int
    producer_registers: int
    min_token_fraction: float  # of a tile's tokens, for a block to be shared
    min_tiles_per_sm: float  # with fewer, too many SMs idle while the others walk their lists


BLOCK_CONFIG = BlockConfig(
    programs_per_sm=3,
    max_registers=168,
    jobs_per_sm=6,
    tail_jobs_per_sm=3,
    min_job_steps=6,
    max_job_steps=24,
    min_tokens_per_block=2,
)
SHARED_CONFIG = SharedConfig(
    consumer_registers=192,
    producer_registers=120,
    min_token_fraction=0.6,
    min_tiles_per_sm=0.6,
)
SHARED_GROUPS = (4, 8, 16)  # padded: a tile's tokens are the bits of one word
UNSHARED_TILE_TOKENS = 8
MAX_PARTIAL_BYTES = 512 << 20  # longer steps run in slices


class SlicePlan(NamedTuple):
    clear: Launch
    route: Launch
    attend: Launch
    finish: Launch
    shares_blocks: bool
    workspace_size: int
    partial_rows: int


def _should_share(q: Tensor, cache: Tensor, out: Tensor, token_count: int, topk: int) -> bool:
    kv_heads = cache.shape[1]
    padded_group = triton.next_power_of_2(q.shape[1] // kv_heads)
    tile_count = ceil_div(token_count * padded_group, TILE_ROWS.value) * kv_heads
    is_supported = padded_group in SHARED_GROUPS and 2 <= topk <= routing.MAX_SHARED_BLOCKS.value
    fills_gpu = tile_count >= SHARED_CONFIG.min_tiles_per_sm * get_sm_count(q.device)
    return is_supported and fills_gpu and can_use_gluon(q, cache, out)


def _choose_job_size(entry_count: int, padded_group: int, sm_count: int) -> int:
    """Entries in a job. Long jobs load each block less often, and short ones balance better."""
    entries_per_step: int = MMA_ROWS.value // padded_group
    step_count = entry_count // (entries_per_step * BLOCK_CONFIG.jobs_per_sm * sm_count)
    return min(max(step_count, BLOCK_CONFIG.min_job_steps), BLOCK_CONFIG.max_job_steps) * entries_per_step


def _lay_out_workspace(counters: int, entries: int, jobs: int, tiles: int, tokens: int) -> tuple[tuple[int, ...], int]:
    """The offsets of the sections after the counters, in `routing`'s order, and the total size.

    Offsets are aligned, and the one section that may outgrow int32 is last, so no offset changes a compiled kernel.
    """
    sizes = [ceil_div(size, ALIGNMENT) * ALIGNMENT for size in (counters, jobs, tiles, tokens, entries)]
    jobs_offset, tiles_offset, tokens_offset, entries_offset, total_size = itertools.accumulate(sizes)
    return (entries_offset, jobs_offset, tiles_offset, tokens_offset), total_size


def _plan_slice(
    batch: Batch, q: Tensor, cache: Tensor, blocks: Tensor, out: Tensor, scale: float, tokens: range
) -> SlicePlan:
    _, kv_heads, topk = blocks.shape
    group = q.shape[1] // kv_heads
    padded_group = triton.next_power_of_2(group)
    sm_count = get_sm_count(q.device)
    shares_blocks = _should_share(q, cache, out, len(tokens), topk)
    tile_tokens = TILE_ROWS.value // padded_group if shares_blocks else UNSHARED_TILE_TOKENS
    tile_count = ceil_div(len(tokens), tile_tokens)
    min_tokens = round(SHARED_CONFIG.min_token_fraction * tile_tokens)

    entry_count = len(tokens) * kv_heads * topk
    list_count = kv_heads * batch.max_blocks * batch.size
    job_size = _choose_job_size(entry_count, padded_group, sm_count)
    max_jobs = min(entry_count, entry_count // job_size + list_count)
    tail_jobs = BLOCK_CONFIG.tail_jobs_per_sm * sm_count
    program_count = min(BLOCK_CONFIG.programs_per_sm * sm_count, ceil_div(entry_count * padded_group, MMA_ROWS.value))
    clear_programs = ceil_div((1 + list_count) * routing.COUNTER_STRIDE.value, routing.COUNTERS_PER_PROGRAM.value)
    offsets, workspace_size = _lay_out_workspace(
        counters=clear_programs * routing.COUNTERS_PER_PROGRAM.value,
        entries=kv_heads * batch.max_blocks * len(tokens),
        jobs=max_jobs * routing.JOB_FIELDS.value,
        tiles=tile_count * kv_heads * routing.TILE_FIELDS.value,
        tokens=len(tokens) * kv_heads * 2,
    )

    constants = {"GROUP": group, "PADDED_GROUP": padded_group, "TOPK": topk}
    input_strides = (q.stride(), get_cache_strides(cache))
    common_scalars = (offsets, *batch.block_table.stride(), tokens.start, len(tokens), batch.max_blocks, job_size)
    clear = Launch(routing.clear_counters_kernel, (clear_programs,))
    route = Launch(
        routing.route_blocks_kernel, (tile_count, kv_heads),
        blocks.stride(), *common_scalars, min_tokens, batch.size, batch.max_q_len,
        **constants, SLOTS=triton.next_power_of_2(topk), TILE_TOKENS=tile_tokens, SHARE=shares_blocks,
    )  # fmt: skip
    attend = Launch(
        block_attention_kernel, (program_count,),
        *input_strides, *common_scalars, tail_jobs, batch.size, batch.max_q_len, scale,
        **constants, KV_HEADS=kv_heads, num_warps=4, num_stages=1, maxnreg=BLOCK_CONFIG.max_registers,
    )  # fmt: skip
    if shares_blocks:
        item_count = tile_count * kv_heads
        finish = Launch(
            shared_attention_kernel, (min(item_count, sm_count),),
            *input_strides, out.stride(), offsets, tokens.start, len(tokens), item_count, scale,
            **constants, KV_HEADS=kv_heads,
            CONSUMER_REGISTERS=SHARED_CONFIG.consumer_registers, PRODUCER_REGISTERS=SHARED_CONFIG.producer_registers,
        )  # fmt: skip
    else:
        finish = plan_merge(out, tokens, topk, torch.bfloat16)
    return SlicePlan(clear, route, attend, finish, shares_blocks, workspace_size, entry_count * group)


def _build_plan(
    batch: Batch, q: Tensor, cache: Tensor, blocks: Tensor, out: Tensor,
    k_scale: Tensor | None, v_scale: Tensor | None, scale: float, _addressable_bytes: int,
) -> list[SlicePlan]:  # fmt: skip
    """No slices: token-first attention suits the step better."""
    check_operands(q, cache, blocks, out, k_scale, v_scale)
    token_count, kv_heads, topk = blocks.shape
    heads = q.shape[1]
    tokens_per_block = batch.max_q_len * topk / max(batch.max_blocks, topk)
    if tokens_per_block < BLOCK_CONFIG.min_tokens_per_block or heads > kv_heads * MMA_ROWS.value:
        return []
    slice_size = MAX_PARTIAL_BYTES // (topk * heads * HEAD_DIM * torch.bfloat16.itemsize)
    slices = [range(start, min(start + slice_size, token_count)) for start in range(0, token_count, slice_size)]
    return [_plan_slice(batch, q, cache, blocks, out, scale, tokens) for tokens in slices]


def sparse_prefill(
    q: Tensor,
    cache: Tensor,
    blocks: Tensor,
    batch: Batch,
    out: Tensor,
    scale: float,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    """Causal attention within each token's blocks, for ragged queries. The shapes are those of `sparse_decode`."""
    tensors = (q, cache, blocks, out, k_scale, v_scale)
    slice_plans = get_plan(_build_plan, batch, tensors, scale, get_addressable_bytes(blocks))
    if not slice_plans:
        sparse_decode(q, cache, blocks, batch, out, scale, k_scale, v_scale)
        return
    cu_seqlens, seq_lens = get_length_tensors(batch)
    # The slices reuse one scratch allocation, and the first has the most tokens.
    workspace = q.new_empty(max(plan.workspace_size for plan in slice_plans), dtype=torch.int32)
    partial, lse = allocate_partials(out, slice_plans[0].partial_rows, torch.bfloat16)
    operands = (q, cache, workspace, partial, lse, k_scale, v_scale)
    for plan in slice_plans:
        plan.clear.run(workspace)
        plan.route.run(blocks, workspace, lse, batch.block_table, cu_seqlens, seq_lens)
        plan.attend.run(*operands, batch.block_table, seq_lens)
        if plan.shares_blocks:
            plan.finish.run(*operands, out)
        else:
            plan.finish.run(partial, lse, out)
