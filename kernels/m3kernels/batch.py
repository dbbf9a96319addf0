"""The requests of one step, and the constants of M3's sparse attention."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

PAGE = 128  # keys in a page, which is also a selection block
HEAD_DIM = 128
TOPK = 16
INIT_SCORE = 1e30
LOCAL_SCORE = 1e29


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


class Request(NamedTuple):
    tokens: slice
    first_position: int
    length: int
    pages: Tensor


@dataclass(frozen=True, eq=False)
class Batch:
    """Token i of request r is at position `seq_lens[r] - q_len[r] + i`."""

    block_table: Tensor  # int32 [requests, blocks]
    seq_lens: Tensor  # int32 [requests]; includes the new tokens, which are already cached
    max_seq_len: int
    max_q_len: int
    cu_seqlens_q: Tensor | None = None  # int32 [requests + 1]; None: each request has max_q_len tokens

    @property
    def size(self) -> int:
        return len(self.seq_lens)

    @property
    def max_blocks(self) -> int:
        return ceil_div(self.max_seq_len, PAGE)

    @property
    def score_width(self) -> int:
        return ceil_div(max(self.max_blocks, 1), 16) * 16

    @cached_property
    def geometry(self) -> Hashable:
        """The cache key of a launch plan. It excludes the tensors' addresses and contents."""
        table = self.block_table
        dtypes = [None if tensor is None else tensor.dtype for tensor in (table, self.seq_lens, self.cu_seqlens_q)]
        return self.size, self.max_q_len, self.max_blocks, table.shape, table.stride(), table.device, *dtypes

    def requests(self, page_size: int = PAGE) -> Iterator[Request]:
        """Copies the lengths to the host, which synchronizes the device. Do not call it on a kernel's launch path."""
        if self.cu_seqlens_q is None:
            token_offsets = [request_index * self.max_q_len for request_index in range(self.size + 1)]
        else:
            token_offsets = self.cu_seqlens_q.tolist()
        for request_index, length in enumerate(self.seq_lens.tolist()):
            start, end = token_offsets[request_index : request_index + 2]
            pages = self.block_table[request_index, : ceil_div(length, page_size)]
            yield Request(slice(start, end), length - (end - start), length, pages)
