"""Our Triton kernels. Signatures and layouts are those of `m3kernels.reference`."""

from ..page_indices import build_kv_page_indices
from .decode import sparse_decode
from .dense import dense_attention
from .prefill import sparse_prefill
from .producers import fp8_horizontal, fp8_indexer, fp8_kv_insert
from .score import index_score
from .select import select_blocks

__all__ = [
    "build_kv_page_indices",
    "dense_attention",
    "fp8_horizontal",
    "fp8_indexer",
    "fp8_kv_insert",
    "index_score",
    "select_blocks",
    "sparse_decode",
    "sparse_prefill",
]
