"""What the kernels require of their tensors."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from ..batch import HEAD_DIM, PAGE
from ..views import check_block_indexes


def check_operands(q: Tensor, cache: Tensor, blocks: Tensor, out: Tensor, *scales: Tensor | None) -> None:
    if cache.shape[2:] != (PAGE, 2 * HEAD_DIM) or cache.dtype not in (torch.bfloat16, torch.float8_e4m3fn):
        raise ValueError(f"the cache must be bf16 or E4M3 [pages, heads, 128, 256], not {cache.dtype} {cache.shape}")
    if q.shape != out.shape or q.shape[2:] != (HEAD_DIM,) or q.shape[1] % cache.shape[1]:
        raise ValueError(f"queries {q.shape} and output {out.shape} do not fit a cache of {cache.shape[1]} heads")
    if any(scale is not None and scale.numel() != 1 for scale in scales):
        raise NotImplementedError("cache scales must be scalars, not tables")
    check_block_indexes(blocks, len(q), cache.shape[1])


def get_cache_strides(cache: Tensor) -> tuple[Any, ...]:
    """The strides within a page are constants, which fold into the loads."""
    page_stride, head_stride, *inner_strides = cache.stride()
    return page_stride, head_stride, *map(tl.constexpr, inner_strides)


def get_addressable_bytes(view: Tensor) -> int:
    """From the view's start to its storage's end. In a plan's key, it makes the plan's bounds check apply."""
    return view.untyped_storage().nbytes() - int(view.storage_offset()) * view.itemsize
