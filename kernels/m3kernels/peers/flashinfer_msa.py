"""FlashInfer 0.7.6's `msa_ops`, for benchmarks. They take FP8 caches and compact, ascending block indexes."""

from typing import Any

from flashinfer import msa_ops
from torch import Tensor

from ..batch import HEAD_DIM, Batch
from .metadata import get_ragged_metadata


def _get_paging_options(batch: Batch) -> dict[str, Any]:
    return {"page_table": batch.block_table, "seqused_k": batch.seq_lens, "causal": True}


def compute_scores(index_q: Tensor, index_cache: Tensor, batch: Batch) -> Any:
    """Returns the block scores as [kv_heads, blocks, tokens]."""
    sizes = {"max_seqlen_q": batch.max_q_len, "max_k_tiles": batch.max_blocks}
    return msa_ops.msa_proxy_score(
        index_q,
        index_cache.unsqueeze(1),
        get_ragged_metadata(batch).cu_seqlens_q,
        **sizes,
        **_get_paging_options(batch),
    )


def score_and_select(index_q: Tensor, index_cache: Tensor, batch: Batch, out: Tensor) -> None:
    scores = compute_scores(index_q, index_cache, batch)
    visible_block_counts = get_ragged_metadata(batch).visible_block_counts
    msa_ops.msa_topk_select(scores, out.shape[2], num_valid_pages=visible_block_counts, force_end_blocks=1, output=out)


def attend(q: Tensor, cache: Tensor, blocks: Tensor, batch: Batch, out: Tensor, scale: float) -> None:
    """With several KV heads this copies the indexes, as vLLM must in every layer."""
    tensors = (q, *cache.split(HEAD_DIM, dim=-1), blocks.transpose(0, 1).contiguous())
    options = {"softmax_scale": scale, "out": out, **_get_paging_options(batch)}
    if batch.cu_seqlens_q is None:
        msa_ops.msa_sparse_decode_attention(*tensors, seqlen_q=batch.max_q_len, **options)
    else:
        msa_ops.msa_sparse_attention(*tensors, batch.cu_seqlens_q, **options)
