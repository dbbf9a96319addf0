"""vLLM 0.36.0's Triton kernels. Their top-k has no defined order or tie-breaking, so there is no `select_blocks`."""

from typing import Any

import torch
from torch import Tensor
from vllm.models.minimax_m3.common.ops import index_topk, sparse_attn

from ..batch import Batch
from .metadata import get_ragged_metadata


def _get_prefill_arguments(batch: Batch) -> tuple[Any, ...]:
    metadata = get_ragged_metadata(batch)
    return batch.block_table, metadata.cu_seqlens_q, batch.seq_lens, metadata.prefix_lens, batch.max_q_len


def index_score(index_q: Tensor, index_cache: Tensor, batch: Batch) -> Any:
    heads = index_q.shape[1]
    q_len = batch.max_q_len
    if batch.cu_seqlens_q is None:
        paging_arguments = (batch.block_table, batch.seq_lens, batch.max_seq_len)
        return index_topk.minimax_m3_index_decode_score(
            index_q, index_cache, *paging_arguments, 0, 0, heads, q_len, q_len
        )
    return index_topk.minimax_m3_index_score(
        index_q, index_cache, *_get_prefill_arguments(batch), batch.max_seq_len, heads
    )


def score_and_select(index_q: Tensor, index_cache: Tensor, batch: Batch, out: Tensor) -> None:
    """Makes the same calls as vLLM's server, where decode has one entry point for scoring and selection."""
    _, heads, topk = out.shape
    head_major_out = out.transpose(0, 1)
    q_len = batch.max_q_len
    if batch.cu_seqlens_q is None:
        paging_arguments = (batch.block_table, batch.seq_lens, batch.max_seq_len)
        index_topk.minimax_m3_index_decode(
            index_q, index_cache, *paging_arguments, topk, 0, 1, heads, q_len, q_len, out=head_major_out
        )
    else:
        scores = index_score(index_q, index_cache, batch)
        metadata = get_ragged_metadata(batch)
        index_topk.minimax_m3_index_topk(
            scores, metadata.cu_seqlens_q, metadata.prefix_lens, q_len, topk, 0, 1, out=head_major_out
        )


def sparse_decode(
    q: Tensor, cache: Tensor, blocks: Tensor, batch: Batch, out: Tensor, scale: float, **options: Any
) -> None:
    options.pop("splits", None)  # vLLM chooses the split count
    paging_arguments = (blocks.transpose(0, 1), batch.block_table, batch.seq_lens, cache.shape[1])
    sparse_attn.minimax_m3_sparse_attn_decode(q, cache, *paging_arguments, scale, out, batch.max_q_len, **options)


def _make_prefill(module: Any) -> Any:
    def prefill(q: Tensor, cache: Tensor, ids: Tensor, batch: Batch, out: Tensor, scale: float, **scales: Any) -> None:
        paging_arguments = (ids.transpose(0, 1), *_get_prefill_arguments(batch), cache.shape[1])
        module.minimax_m3_sparse_attn(q, cache, *paging_arguments, scale, out, **scales)

    return prefill


sparse_prefill = token_prefill = _make_prefill(sparse_attn)
if torch.cuda.is_available() and torch.cuda.get_device_capability()[0] == 9:
    from vllm.models.minimax_m3.nvidia.ops import sparse_prefill as hopper_prefill

    sparse_prefill = _make_prefill(hopper_prefill)
