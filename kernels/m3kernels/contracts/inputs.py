"""Adversarial but valid inputs: shuffled pages, NaN-filled caches, unaligned metadata and strided views.

Tensors are created on torch's default device, from its seeded generator. Changing the order of the random calls changes
the inputs of the cases.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import torch
from torch import Tensor

from ..batch import PAGE, TOPK, Batch, ceil_div

PADDING_PAGE = 0  # pads the block table, and is never written


class IndexLayout(StrEnum):
    """The memory layout of block indexes of shape [tokens, kv_heads, topk]."""

    TOKEN_MAJOR = "token_major"
    HEAD_MAJOR = "head_major"
    GAPPED = "gapped"


STRIDED_LAYOUTS = (IndexLayout.HEAD_MAJOR, IndexLayout.GAPPED)


@dataclass(frozen=True)
class Step:
    """A batch, with the host-side metadata that an oracle needs."""

    batch: Batch
    lengths: Sequence[int]
    request_indices: list[int]  # of each token
    positions: list[int]  # of each token
    page_count: int
    page_size: int = PAGE

    @property
    def token_count(self) -> int:
        return len(self.positions)

    @property
    def visible_block_counts(self) -> Tensor:
        """For each token, the number of blocks up to and including its own."""
        return (torch.tensor(self.positions) // PAGE + 1).clamp(min=0)

    def get_token_indices(self, request_index: int) -> Tensor:
        return (torch.tensor(self.request_indices) == request_index).nonzero()[:, 0]

    def get_key_locations(self, request_index: int) -> tuple[Tensor, Tensor]:
        """The page id and the page offset of each of a request's keys."""
        key_positions = torch.arange(self.lengths[request_index])
        page_ids = self.batch.block_table[request_index, key_positions // self.page_size].long()
        return page_ids, key_positions % self.page_size


def _make_unaligned_tensor(values: Sequence[int]) -> Tensor:
    return torch.tensor([0, *values], dtype=torch.int32)[1:]


def make_step(lengths: Sequence[int], q_lens: int | Sequence[int], first_page: int = 1, page_size: int = PAGE) -> Step:
    """An integer `q_lens` makes a decode batch, and a sequence makes a ragged one. Page ids start at `first_page`."""
    if isinstance(q_lens, int):
        query_lengths = [q_lens] * len(lengths)
        cu_seqlens_q = None
    else:
        query_lengths = list(q_lens)
        cu_seqlens_q = _make_unaligned_tensor([0, *itertools.accumulate(query_lengths)])

    page_counts = [ceil_div(length, page_size) for length in lengths]
    shuffled_page_ids = torch.randperm(sum(page_counts)) + first_page
    block_table = torch.full((len(lengths), max(page_counts) + 3), PADDING_PAGE, dtype=torch.int32)
    for request_index, page_ids in enumerate(shuffled_page_ids.split(page_counts)):
        block_table[request_index, : len(page_ids)] = page_ids

    request_indices: list[int] = []
    positions: list[int] = []
    for request_index, (length, query_length) in enumerate(zip(lengths, query_lengths, strict=True)):
        request_indices += [request_index] * query_length
        positions += range(length - query_length, length)

    batch = Batch(block_table, _make_unaligned_tensor(lengths), max(lengths), max(query_lengths), cu_seqlens_q)
    return Step(batch, lengths, request_indices, positions, first_page + sum(page_counts), page_size)


def sample_choice[T](choices: Sequence[T]) -> T:
    return choices[int(torch.randint(len(choices), ()))]


def sample_lengths(max_length: int, max_q_len: int) -> tuple[list[int], list[int]]:
    """The sequence lengths and the query lengths of a random ragged batch."""
    lengths = []
    for _ in range(sample_choice((1, 2, 3))):
        upper_bound = sample_choice((PAGE, max_length))
        lengths.append(sample_choice(range(1, upper_bound + 1)))
    q_lens = [sample_choice(range(1, min(length, max_q_len) + 1)) for length in lengths]
    return lengths, q_lens


def sample_normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape).to(dtype)


def _view_bytes_by_slot(cache: Tensor) -> Tensor:
    """[pages, page offset, ..., bytes]. FP8 tensors do not support every indexing operation, and bytes do."""
    return cache.movedim(-2, 1).view(torch.uint8)


def make_cache(step: Step, page_shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A cache with a gap after each page. `page_shape` ends with (page_size, channels). Unused slots hold NaN."""
    pool = torch.full((step.page_count, 2, *page_shape), torch.nan, dtype=dtype)
    cache = pool[:, 1]
    for request_index, length in enumerate(step.lengths):
        page_ids, offsets = step.get_key_locations(request_index)
        entries = sample_normal(length, *page_shape[:-2], page_shape[-1], dtype=dtype)
        _view_bytes_by_slot(cache)[page_ids, offsets] = entries.view(torch.uint8)
    return cache


def read_cache(step: Step, cache: Tensor, request_index: int) -> Tensor:
    """A request's cache entries in order of position, in float64."""
    page_ids, offsets = step.get_key_locations(request_index)
    return _view_bytes_by_slot(cache)[page_ids, offsets].view(cache.dtype).double()


def make_block_indexes(step: Step, kv_heads: int, overlapping: bool = False, topk: int = TOPK) -> Tensor:
    """Each token's own block and random earlier ones, shuffled and then padded with -1.

    With `overlapping`, all tokens select similar blocks.
    """
    block_counts = step.visible_block_counts[:, None, None]
    block_ids = torch.arange(max(step.batch.max_blocks, topk))
    scores = torch.rand(step.token_count, kv_heads, len(block_ids))
    if overlapping:
        scores = scores * 0.1 + torch.rand(len(block_ids))
    scores = scores.masked_fill(block_ids == block_counts - 1, 2).masked_fill(block_ids >= block_counts, -1)
    selected = scores.topk(topk).indices
    shuffle_keys = torch.rand(selected.shape).masked_fill(selected >= block_counts, 2)  # padding sorts last
    shuffled = selected.gather(2, shuffle_keys.argsort(-1))
    return shuffled.masked_fill(shuffled >= block_counts, -1).int()


def convert_layout(blocks: Tensor, layout: IndexLayout) -> Tensor:
    """The values of `blocks` with the strides of `layout`. Gaps hold block id 0, which is valid but incorrect."""
    if layout == IndexLayout.TOKEN_MAJOR:
        return blocks.contiguous()
    if layout == IndexLayout.HEAD_MAJOR:
        return blocks.transpose(0, 1).contiguous().transpose(0, 1)
    token_count, kv_heads, topk = blocks.shape
    pool = torch.zeros(kv_heads, token_count + 3, 2 * topk, dtype=blocks.dtype)
    return pool[:, 2 : 2 + token_count, ::2].transpose(0, 1).copy_(blocks)


def copy_metadata(target: Step, source: Step) -> None:
    """Copies the block table and the lengths of `source` into the tensors of `target`, which a graph has captured."""
    target.batch.block_table.copy_(source.batch.block_table)
    target.batch.seq_lens.copy_(source.batch.seq_lens)
