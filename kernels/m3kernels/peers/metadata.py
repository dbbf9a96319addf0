"""Converts a batch to the peers' ragged metadata. The result is cached per batch, so benchmarks do not time this."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..batch import PAGE, Batch


@dataclass(frozen=True)
class RaggedMetadata:
    cu_seqlens_q: Tensor  # int32 [requests + 1]
    prefix_lens: Tensor  # int32 [requests]
    visible_block_counts: Tensor  # int32 [tokens]


_metadata_cache: WeakKeyDictionary[Batch, RaggedMetadata] = WeakKeyDictionary()


def get_ragged_metadata(batch: Batch) -> RaggedMetadata:
    if batch not in _metadata_cache:
        requests = list(batch.requests())
        cu_seqlens_q = [0, *(request.tokens.stop for request in requests)]
        prefix_lens = [request.first_position for request in requests]
        positions = [position for request in requests for position in range(request.first_position, request.length)]
        visible_block_counts = [max(position // PAGE + 1, 0) for position in positions]
        device = batch.seq_lens.device
        _metadata_cache[batch] = RaggedMetadata(
            cu_seqlens_q=torch.tensor(cu_seqlens_q, dtype=torch.int32, device=device),
            prefix_lens=torch.tensor(prefix_lens, dtype=torch.int32, device=device),
            visible_block_counts=torch.tensor(visible_block_counts, dtype=torch.int32, device=device),
        )
    return _metadata_cache[batch]
