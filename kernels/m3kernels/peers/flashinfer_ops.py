"""FlashInfer's `msa_ops` as `--impl flashinfer`. FlashInfer raises NotImplementedError for most unsupported inputs.

Its top-k kernel may select either of two nearly equal scores, so this module defines no `select_blocks`.
"""

from typing import Any

from torch import Tensor

from ..batch import Batch
from ..views import MAX_EXTENT, view_extent
from . import flashinfer_msa

QUERY_PADDING_ROWS = 127  # FlashInfer's prefill scorer may read this far past the last row; vLLM also pads
MAX_DECODE_GROUP_SIZE = 16


def _make_contiguous(cache: Tensor) -> Tensor:
    """FlashInfer has no page stride: its attention rejects a strided cache, and its FP8 scorers read wrong pages."""
    if not cache.is_contiguous() and view_extent(cache) > MAX_EXTENT:
        raise NotImplementedError("gaps between pages, in a cache too large to copy")
    return cache.contiguous()


def index_score(index_q: Tensor, index_cache: Tensor, batch: Batch) -> Any:
    padded_q = index_q.new_empty((len(index_q) + QUERY_PADDING_ROWS, *index_q.shape[1:]))
    return flashinfer_msa.compute_scores(
        padded_q[: len(index_q)].copy_(index_q), _make_contiguous(index_cache), batch
    ).mT


def sparse_decode(
    q: Tensor,
    cache: Tensor,
    blocks: Tensor,
    batch: Batch,
    out: Tensor,
    scale: float,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    splits: int | None = None,  # ignored: FlashInfer chooses the split count
) -> None:
    # The sort below makes a compact copy, so a case with gaps would pass without testing FlashInfer on them.
    if view_extent(blocks) != blocks.numel():
        raise NotImplementedError("block indexes with gaps")
    if q.shape[1] > MAX_DECODE_GROUP_SIZE * cache.shape[1] and batch.cu_seqlens_q is None:
        raise NotImplementedError(f"more than {MAX_DECODE_GROUP_SIZE} heads in a group")
    if k_scale is not None or v_scale is not None:
        raise NotImplementedError("cache scales as tensors")
    # FlashInfer requires the valid block indexes in ascending order, followed by -1 padding.
    sentinel = batch.max_blocks
    sorted_blocks = blocks.masked_fill(blocks < 0, sentinel).sort().values
    contiguous_cache = _make_contiguous(cache)
    padded_blocks = sorted_blocks.masked_fill(sorted_blocks >= sentinel, -1)
    flashinfer_msa.attend(q, contiguous_cache, padded_blocks, batch, out, scale)


sparse_prefill = sparse_decode
