"""Faults of the FP8 producers and of dense attention."""

from typing import Any

import torch
from torch import Tensor

from ..batch import HEAD_DIM, Batch
from ..registry import PRODUCER_OPS, Op
from .registration import register_fault


@register_fault(*PRODUCER_OPS)
def plain_norm_gain(op: Op, rows: Tensor, weights: Tensor, *args: Any) -> Any:
    """Scales the RMSNorm by `weight` instead of `1 + weight`."""
    return op(rows, weights - 1, *args)


@register_fault(*PRODUCER_OPS)
def shifted_positions(op: Op, rows: Tensor, weights: Tensor, positions: Tensor, *args: Any) -> Any:
    """Applies RoPE at `positions - 1`."""
    return op(rows, weights, (positions - 1).clamp(min=0), *args)


@register_fault(*PRODUCER_OPS)
def padding_writes_slot_zero(
    op: Op, rows: Tensor, weights: Tensor, positions: Tensor, slots: Tensor, *args: Any
) -> Any:
    """A padded token's slot of -1 is clamped, not skipped."""
    return op(rows, weights, positions, slots.clamp(min=0), *args)


@register_fault("fp8_kv_insert")
def truncated_values(
    op: Op, rows: Tensor, weights: Tensor, positions: Tensor, slots: Tensor, cache: Tensor, *args: Any
) -> Any:
    """Rounds V towards zero, an error that is within the tolerance of Q and K."""
    truncated_rows = rows.clone()
    values = truncated_rows[:, -cache.shape[1] * HEAD_DIM :]
    values.view(torch.int16).bitwise_and_(~0xF)  # keeps the 3 mantissa bits of E4M3, of the 7 in bf16
    return op(truncated_rows, weights, positions, slots, cache, *args)


@register_fault("dense_attention")
def unmasked_last_values(
    op: Op, q: Tensor, keys: Tensor, values: Tensor, batch: Batch, out: Tensor, *args: Any, **options: Any
) -> None:
    """Multiplies the last page's unwritten values by zero instead of masking them."""
    op(q, keys, values, batch, out, *args, **options)
    for request in batch.requests(page_size=values.shape[2]):
        out[request.tokens] += 0 * values[request.pages[-1]].float().sum()


@register_fault("dense_attention")
def ignored_window(op: Op, *args: Any, window: int | None = None) -> None:
    """Does not pass `window` to the kernel."""
    op(*args)
