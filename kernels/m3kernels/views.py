"""Bounds of strided block-index views."""

from torch import Tensor

MAX_EXTENT = 2**31  # kernels address block indexes with int32 offsets


def view_extent(view: Tensor) -> int:
    """The number of storage elements that `view` spans. It exceeds `numel()` if the view has gaps."""
    if view.numel() == 0:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))


def check_block_indexes(blocks: Tensor, tokens: int, kv_heads: int) -> None:
    """Raises `ValueError` unless `blocks` is [tokens, kv_heads, topk] and lies within its addressable storage."""
    if blocks.ndim != 3 or blocks.shape[:2] != (tokens, kv_heads):
        raise ValueError(f"block indexes must be [{tokens}, {kv_heads}, topk], not {list(blocks.shape)}")
    extent = view_extent(blocks)
    storage_size = blocks.untyped_storage().nbytes() // blocks.element_size() - blocks.storage_offset()
    addressable_size = min(storage_size, MAX_EXTENT)
    if extent > addressable_size:
        raise ValueError(f"block indexes span {extent} elements, but only {addressable_size} are addressable")
