"""Every op in plain PyTorch. These signatures are the interface of an implementation.

index_q      [tokens, kv_heads, 128]         index_cache  [pages, 128, 128]
q, out       [tokens, heads, 128]            cache        [pages, kv_heads, 128, 256], K then V
scores       fp32 [kv_heads, tokens, width]  blocks       int32 [tokens, kv_heads, topk], any strides
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from .batch import HEAD_DIM, INIT_SCORE, LOCAL_SCORE, PAGE, Batch, Request, ceil_div
from .page_indices import build_kv_page_indices
from .producers import fp8_horizontal, fp8_indexer, fp8_kv_insert
from .views import check_block_indexes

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

TILE = 256  # query tokens per tile, which bounds the size of the logits


def _iterate_tiles(request: Request, device: torch.device) -> Iterator[tuple[slice, Tensor, int]]:
    """Yields each tile's token slice, its positions, and the number of keys that are visible to its last token."""
    position_offset = request.first_position - request.tokens.start
    for start in range(request.tokens.start, request.tokens.stop, TILE):
        stop = min(start + TILE, request.tokens.stop)
        positions = torch.arange(start + position_offset, stop + position_offset, device=device)
        yield slice(start, stop), positions, max(stop + position_offset, 0)


def _gather_pages(cache: Tensor, page_ids: Tensor) -> Tensor:
    """[kv_heads, keys, channels], from a cache of [pages, kv_heads, page_size, channels]."""
    return cache[page_ids].transpose(0, 1).flatten(1, 2)


def index_score(index_q: Tensor, index_cache: Tensor, batch: Batch) -> Tensor:
    """The largest causal dot product in each block. Columns past a token's own block are undefined."""
    token_count, kv_heads, _ = index_q.shape
    device = index_q.device
    scores = torch.full((kv_heads, token_count, batch.score_width), -torch.inf, dtype=torch.float32, device=device)
    for request in batch.requests():
        keys = index_cache[request.pages].flatten(0, 1).float()
        for tokens, positions, key_count in _iterate_tiles(request, device):
            block_count = ceil_div(key_count, PAGE)
            logits = index_q[tokens].float().transpose(0, 1) @ keys[: block_count * PAGE].T
            key_positions = torch.arange(block_count * PAGE, device=device)
            logits.masked_fill_(key_positions > positions[:, None], -torch.inf)
            scores[:, tokens, :block_count] = logits.unflatten(-1, (block_count, PAGE)).amax(-1)
    return scores


def select_blocks(scores: Tensor, batch: Batch, out: Tensor, init_blocks: int = 0, local_blocks: int = 1) -> None:
    """Writes the ids of the top-k blocks, ascending and padded with -1. NaN ranks last; the lower id wins a tie.

    The first `init_blocks` and the last `local_blocks` visible blocks get `INIT_SCORE` and `LOCAL_SCORE`.
    """
    kv_heads, token_count, width = scores.shape
    check_block_indexes(out, token_count, kv_heads)
    topk = out.shape[2]
    out.fill_(-1)
    block_ids = torch.arange(width, device=scores.device)
    for request in batch.requests():
        for tokens, positions, _ in _iterate_tiles(request, scores.device):
            block_counts = (positions // PAGE + 1)[:, None]
            sort_keys = scores[:, tokens].masked_fill(block_ids < init_blocks, INIT_SCORE)
            sort_keys = sort_keys.masked_fill(block_ids >= block_counts - local_blocks, LOCAL_SCORE)
            # float64 can represent this order: invisible blocks < NaN < -inf < every finite fp32 score.
            sort_keys = sort_keys.double().nan_to_num(nan=-1e305, neginf=-1e300)
            sort_keys = sort_keys.masked_fill(block_ids >= block_counts, -torch.inf)
            ranking = sort_keys.argsort(dim=-1, descending=True, stable=True)
            selected = ranking[..., :topk].sort(-1).values
            selected = selected.masked_fill(selected >= block_counts, -1)
            out[tokens, :, : selected.shape[2]] = selected.transpose(0, 1)


def attend(q: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | Tensor) -> Tensor:
    """Grouped-query softmax attention. A row whose `mask` is all False is zero.

    `keys` and `values` are [kv_heads, keys, dim], and `mask` broadcasts to [kv_heads, tokens, keys].
    """
    grouped_q = q.float().unflatten(1, (len(keys), -1)).transpose(0, 1) * scale  # [kv_heads, tokens, group, dim]
    logits = (grouped_q.flatten(1, 2) @ keys.mT).unflatten(1, grouped_q.shape[1:3])
    logits.add_(torch.where(mask, 0.0, -torch.inf).unsqueeze(-2))
    probabilities = logits.softmax(-1)
    output: Tensor = (probabilities.flatten(1, 2) @ values).view(grouped_q.shape)
    output.masked_fill_(~mask.any(-1)[..., None, None], 0)
    return output.transpose(0, 1).flatten(1, 2)


def sparse_prefill(
    q: Tensor,
    cache: Tensor,
    blocks: Tensor,
    batch: Batch,
    out: Tensor,
    scale: float,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    """Causal attention within each token's blocks. Ids out of range are skipped; a token with no key gets zeros."""
    check_block_indexes(blocks, len(q), cache.shape[1])
    qk_scale = scale if k_scale is None else scale * k_scale
    for request in batch.requests():
        for tokens, positions, key_count in _iterate_tiles(request, q.device):
            selected = blocks[tokens].transpose(0, 1)  # [kv_heads, tokens, topk]
            is_valid = (selected >= 0) & (selected < ceil_div(key_count, PAGE))
            tile_blocks = selected[is_valid].unique()
            key_positions = (tile_blocks[:, None] * PAGE + torch.arange(PAGE, device=q.device)).flatten()
            key_positions = key_positions[key_positions < key_count]
            block_mask = (selected[..., None] == tile_blocks).any(2)
            selection_mask = block_mask.repeat_interleave(PAGE, -1)[..., : len(key_positions)]
            causal_mask = key_positions <= positions[:, None]
            kv = _gather_pages(cache, request.pages[tile_blocks])[:, : len(key_positions)].float()
            keys, values = kv.split(HEAD_DIM, -1)
            output = attend(q[tokens], keys, values, selection_mask & causal_mask, qk_scale)
            out[tokens] = output if v_scale is None else output * v_scale


def sparse_decode(
    q: Tensor,
    cache: Tensor,
    blocks: Tensor,
    batch: Batch,
    out: Tensor,
    scale: float,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    splits: int | None = None,
) -> None:
    """`sparse_prefill` for a uniform query length. `splits` affects only how a kernel partitions its work."""
    sparse_prefill(q, cache, blocks, batch, out, scale, k_scale, v_scale)


def dense_attention(
    q: Tensor, keys: Tensor, values: Tensor, batch: Batch, out: Tensor, scale: float, window: int | None = None
) -> None:
    """Causal attention over every key, or over the last `window` keys, with any head size and page size.

    `keys` and `values` are [pages, kv_heads, page_size, dim], with any strides.
    """
    for request in batch.requests(page_size=keys.shape[2]):
        request_keys = _gather_pages(keys, request.pages).float()
        request_values = _gather_pages(values, request.pages).float()
        for tokens, positions, key_count in _iterate_tiles(request, q.device):
            distances = positions[:, None] - torch.arange(key_count, device=q.device)
            mask = (distances >= 0) & (distances < (window or key_count))
            out[tokens] = attend(
                q[tokens], request_keys[:, :key_count], request_values[:, :key_count], mask[None], scale
            )
