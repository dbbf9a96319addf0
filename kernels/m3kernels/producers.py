"""The FP8 producers in plain PyTorch: RMSNorm, RoPE, quantization to E4M3, and the write to the caches.

rows       bf16 [tokens, heads * 128]: those of Q, K, V, index Q and index K that the producer takes, in that order
weights    [norms, 128]: the RMSNorm weights of Q, K, index Q and index K, likewise. The scale is 1 + weight
positions  [tokens]
slots      [tokens]; a slot that is negative or past the last page is not written
table      fp32 [positions, 2, 32], cosines and then sines
"""

import torch
from torch import Tensor

from .batch import HEAD_DIM, PAGE

FP8 = torch.float8_e4m3fn
PAIRS = 32  # RoPE rotates channel i with channel i + 32, and does not change the upper 64 channels


def rope_table(positions: Tensor, theta: float) -> Tensor:
    """The cosines and sines of `positions`, as fp32 [positions, 2, 32]."""
    exponents = torch.arange(PAIRS, device=positions.device, dtype=torch.float64) / PAIRS
    angles = positions[:, None] * theta**-exponents
    return torch.stack([angles.cos(), angles.sin()], 1).float()


def _apply_rmsnorm_rope(heads: Tensor, weight: Tensor, eps: float, cos_sin: Tensor) -> Tensor:
    normalized = heads * (heads.square().mean(-1, keepdim=True) + eps).rsqrt() * (1 + weight.float())
    low, high, unrotated = normalized.split([PAIRS, PAIRS, 2 * PAIRS], -1)
    cos, sin = cos_sin.split(1, 1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin, unrotated], -1)


def _quantize(values: Tensor) -> Tensor:
    return values.clamp(torch.finfo(FP8).min, torch.finfo(FP8).max).to(FP8)


def _write_cache(cache: Tensor, slots: Tensor, values: Tensor) -> None:
    is_valid = (slots >= 0) & (slots < len(cache) * PAGE)
    valid_slots = slots[is_valid].long()
    cache_bytes = cache.movedim(-2, 1).view(torch.uint8)  # [pages, page offset, ...]
    cache_bytes[valid_slots // PAGE, valid_slots % PAGE] = _quantize(values[is_valid]).view(torch.uint8)


def _split_heads(rows: Tensor) -> Tensor:
    return torch.unflatten(rows.float(), 1, (rows.shape[1] // HEAD_DIM, HEAD_DIM))


def _run_index_branch(
    rows: Tensor, weights: Tensor, slots: Tensor, index_cache: Tensor, eps: float, cos_sin: Tensor
) -> Tensor:
    heads = _split_heads(rows)
    index_q = _apply_rmsnorm_rope(heads[:, :-1], weights[0], eps, cos_sin)
    index_k = _apply_rmsnorm_rope(heads[:, -1:], weights[1], eps, cos_sin)
    _write_cache(index_cache, slots, index_k[:, 0])
    return _quantize(index_q)


def _run_main_branch(
    rows: Tensor, weights: Tensor, slots: Tensor, cache: Tensor, eps: float, cos_sin: Tensor
) -> Tensor:
    heads = _split_heads(rows)
    kv_heads = cache.shape[1]
    q, k, v = heads.split([heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads], 1)
    q = _apply_rmsnorm_rope(q, weights[0], eps, cos_sin)
    k = _apply_rmsnorm_rope(k, weights[1], eps, cos_sin)
    _write_cache(cache, slots, torch.cat([k, v], -1))
    return _quantize(q)


def fp8_indexer(
    rows: Tensor, weights: Tensor, positions: Tensor, slots: Tensor, index_cache: Tensor, eps: float, theta: float
) -> Tensor:
    """`rows` holds index Q and index K. Writes index K to `index_cache`, and returns index Q."""
    return _run_index_branch(rows, weights, slots, index_cache, eps, rope_table(positions, theta))


def fp8_kv_insert(
    rows: Tensor, weights: Tensor, positions: Tensor, slots: Tensor, cache: Tensor, eps: float, theta: float
) -> Tensor:
    """`rows` holds Q, K and V. Writes K and V to `cache`, and returns Q."""
    return _run_main_branch(rows, weights, slots, cache, eps, rope_table(positions, theta))


def fp8_horizontal(
    rows: Tensor,
    weights: Tensor,
    positions: Tensor,
    slots: Tensor,
    cache: Tensor,
    index_cache: Tensor,
    eps: float,
    table: Tensor,
) -> tuple[Tensor, Tensor]:
    """Fuses `fp8_kv_insert` and `fp8_indexer`, with one index query for each KV head. Returns Q and index Q."""
    kv_heads = cache.shape[1]
    index_start = rows.shape[1] - (kv_heads + 1) * HEAD_DIM
    cos_sin = table[positions]
    q = _run_main_branch(rows[:, :index_start], weights[:2], slots, cache, eps, cos_sin)
    index_q = _run_index_branch(rows[:, index_start:], weights[2:], slots, index_cache, eps, cos_sin)
    return q, index_q
