"""The tensors of one benchmark shape."""

import torch
from torch import Tensor

from ..batch import HEAD_DIM, PAGE, TOPK, Batch, ceil_div
from .shape import Shape

MIN_WORKING_SET_BYTES = 256 << 20  # several times the L2 cache size
MIN_DECODE_CALLS = 16  # per CUDA graph, to amortize the graph's launch overhead
MODEL_CONTEXT = 1 << 20
# With this much noise on one common index query, four tokens select about 22 distinct blocks, as in real traffic.
OVERLAP_NOISE = 0.12


def sample_normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    result = torch.empty(shape, dtype=dtype)
    for chunk in result.view(-1).split(1 << 25):  # an unchunked FP32 sample is four times an FP8 cache's size
        chunk.copy_(torch.randn(len(chunk)))
    return result


class Workload:
    """The inputs and outputs of a shape. `batches` differ only in their disjoint pages, so each call has a cold L2."""

    def __init__(self, shape: Shape) -> None:
        torch.manual_seed(0)
        self.shape = shape
        token_count = sum(shape.q_lens)
        lengths = torch.tensor(shape.lengths, dtype=torch.int32)
        copy_count = 1
        if lengths.is_cuda:
            copy_count = (
                max(2, ceil_div(MIN_WORKING_SET_BYTES, sum(shape.lengths) * HEAD_DIM)) if shape.is_decode else 2
            )
        page_counts = torch.tensor([ceil_div(length, PAGE) for length in shape.lengths])
        page_count = copy_count * int(page_counts.sum())
        max_seq_len = max(*shape.lengths, MODEL_CONTEXT if "wide" in shape.flags else 0)
        tables = torch.zeros(copy_count, len(lengths), ceil_div(max_seq_len, PAGE), dtype=torch.int32)
        is_used = torch.arange(tables.shape[2]) < page_counts[:, None]
        tables.masked_scatter_(is_used, torch.randperm(page_count).int())
        cu_seqlens = None if shape.is_decode else torch.tensor([0, *shape.q_lens]).cumsum(0).int()
        self.batches = [Batch(table.clone(), lengths, max_seq_len, max(shape.q_lens), cu_seqlens) for table in tables]
        if lengths.is_cuda and shape.is_decode:
            self.batches *= ceil_div(MIN_DECODE_CALLS, copy_count)
        self.index_cache = sample_normal(page_count, PAGE, HEAD_DIM, dtype=shape.index_dtype)
        self.cache = sample_normal(page_count, shape.kv_heads, PAGE, 2 * HEAD_DIM, dtype=shape.dtype)
        # FlashInfer reads past the last row, so the allocation is padded, as in vLLM.
        index_q = sample_normal(token_count + PAGE, shape.kv_heads, HEAD_DIM)
        if "overlap" in shape.flags:
            index_q = index_q * OVERLAP_NOISE + sample_normal(shape.kv_heads, HEAD_DIM)
        self.index_q = index_q.to(shape.index_dtype)[:token_count]
        self.q = sample_normal(token_count, shape.heads, HEAD_DIM)
        self.out = torch.empty_like(self.q)
        self.blocks = torch.empty(token_count, shape.kv_heads, TOPK, dtype=torch.int32)
