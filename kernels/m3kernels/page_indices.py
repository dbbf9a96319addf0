"""The flat page list that TensorRT-LLM's MSA kernels take instead of a block table."""

import torch
from torch import Tensor


def build_kv_page_indices(block_ids_cpu: Tensor, kv_lens_cpu: Tensor, page_size: int) -> Tensor:
    """The ids of the pages in use, in request order, as int32.

    `block_ids_cpu` is [requests, max_pages], and `kv_lens_cpu` is [requests].
    """
    if page_size <= 0:
        raise ValueError(f"page_size must be positive, not {page_size}")
    if block_ids_cpu.ndim != 2 or kv_lens_cpu.shape != block_ids_cpu.shape[:1]:
        raise ValueError(
            "block_ids_cpu must be [requests, max_pages] and kv_lens_cpu [requests], "
            f"not {list(block_ids_cpu.shape)} and {list(kv_lens_cpu.shape)}"
        )
    max_pages = block_ids_cpu.shape[1]
    page_counts = (kv_lens_cpu.long() + page_size - 1) // page_size
    if (page_counts > max_pages).any():
        request_index = int(page_counts.argmax())
        raise ValueError(
            f"request {request_index} needs {int(page_counts[request_index])} pages, "
            f"but block_ids_cpu has {max_pages} columns"
        )
    is_used = torch.arange(max_pages, device="cpu") < page_counts[:, None]
    return block_ids_cpu[is_used].to(torch.int32)
