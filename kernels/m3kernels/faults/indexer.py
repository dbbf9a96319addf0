"""Faults of page indices, scores and selection."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..batch import HEAD_DIM, Batch
from ..registry import Op
from .registration import register_fault


@register_fault("build_kv_page_indices")
def floored_page_count(op: Op, block_ids: Tensor, kv_lens: Tensor, page_size: int) -> Any:
    """Omits a partially filled last page."""
    return op(block_ids, kv_lens // page_size * page_size, page_size)


@register_fault("build_kv_page_indices")
def sorted_page_ids(op: Op, *args: Any) -> Any:
    """Sorts the page ids, which interleaves the requests."""
    return op(*args).sort().values


@register_fault("index_score")
def unshuffled_pages(op: Op, index_q: Tensor, index_cache: Tensor, batch: Batch) -> Any:
    """Reads a request's pages in the order of their ids, not in that of the block table."""
    sorted_table = batch.block_table.sort(descending=True).values
    return op(index_q, index_cache, replace(batch, block_table=sorted_table))


@register_fault("index_score")
def scaled_scores(op: Op, *args: Any) -> Any:
    """Applies the softmax scale to the scores."""
    return op(*args) * HEAD_DIM**-0.5


@register_fault("index_score")
def bf16_scores(op: Op, *args: Any) -> Any:
    """Rounds the scores to bf16."""
    return op(*args).bfloat16().float()


@register_fault("select_blocks")
def unforced_local_block(
    op: Op, scores: Tensor, batch: Batch, out: Tensor, init_blocks: int = 0, local_blocks: int = 1
) -> None:
    """Ignores `local_blocks`, so a token's own block is selected only if its score is high enough."""
    op(scores, batch, out, init_blocks, 0)


@register_fault("select_blocks")
def heads_share_a_list(op: Op, scores: Tensor, *args: Any) -> None:
    """Reduces the scores across the index heads."""
    op(scores.amax(0, keepdim=True).expand_as(scores).contiguous(), *args)


@register_fault("select_blocks")
def nan_ranks_first(op: Op, scores: Tensor, *args: Any) -> None:
    """Ranks a NaN score above every number."""
    op(scores.masked_fill(scores.isnan(), torch.inf), *args)
