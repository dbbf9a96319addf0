"""Faults of sparse decode and prefill."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..batch import PAGE, Batch
from ..registry import Op
from .registration import register_fault

LONG_CONTEXT_TOKENS = 1536
DECODE = "sparse_decode"
PREFILL = "sparse_prefill"


@dataclass(frozen=True)
class Call:
    """One call of an attention op, which a fault may alter before it runs."""

    op: Op
    q: Tensor
    cache: Tensor
    blocks: Tensor
    batch: Batch
    out: Tensor
    scale: float
    options: dict[str, Any]

    @property
    def query_lengths(self) -> int | Tensor:
        """One integer if all requests have the same query length."""
        cu_seqlens_q = self.batch.cu_seqlens_q
        return self.batch.max_q_len if cu_seqlens_q is None else cu_seqlens_q.diff()

    def run(self, **changes: Any) -> None:
        """Calls the op, with the arguments in `changes` replaced."""
        call = replace(self, **changes)
        call.op(call.q, call.cache, call.blocks, call.batch, call.out, call.scale, **call.options)

    def expand_to_tokens(self, request_values: Tensor) -> Tensor:
        """[tokens], from one value for each request."""
        return request_values.repeat_interleave(self.query_lengths)


def register_attention_fault(*op_names: str) -> Callable[[Callable[[Call], None]], Op]:
    """`register_fault` for a function that takes the op and its arguments as one `Call`."""

    def register(function: Callable[[Call], None]) -> Op:
        def run_fault(
            op: Op, q: Tensor, cache: Tensor, blocks: Tensor, batch: Batch, out: Tensor, scale: float, **options: Any
        ) -> None:
            function(Call(op, q, cache, blocks, batch, out, scale, options))

        run_fault.__name__ = function.__name__
        run_fault.__doc__ = function.__doc__
        return register_fault(*op_names)(run_fault)

    return register


@register_attention_fault(DECODE)
def stride_blind(call: Call) -> None:
    """Reads the block indexes as if they were compact."""
    _, kv_heads, topk = call.blocks.shape
    call.run(blocks=call.blocks.as_strided(call.blocks.shape, (kv_heads * topk, topk, 1)))


@register_attention_fault(DECODE)
def dropped_block(call: Call) -> None:
    """Ignores the first selected block of each token that has more than one."""
    blocks = call.blocks.clone()
    blocks[..., 0].masked_fill_(blocks[..., 1] >= 0, -1)
    call.run(blocks=blocks)


@register_attention_fault(DECODE, PREFILL)
def doubled_fp8_scale(call: Call) -> None:
    """Reads keys and values at twice their magnitude, as when bytes written as FNUZ are read as FN."""
    one = torch.ones((), device=call.q.device)
    doubled_scales = {name: 2 * call.options.get(name, one) for name in ("k_scale", "v_scale")}
    call.run(options=call.options | doubled_scales)


@register_attention_fault(PREFILL)
def ignored_k_scale(call: Call) -> None:
    """Does not pass `k_scale` to the kernel."""
    call.run(options=call.options | {"k_scale": None})


@register_attention_fault(DECODE, PREFILL)
def fp8_queries(call: Call) -> None:
    """Rounds the queries to FP8."""
    call.run(q=call.q.to(torch.float8_e4m3fn).to(call.q.dtype))


@register_attention_fault(DECODE)
def unmasked_tail(call: Call) -> None:
    """Attends to the unwritten slots of the last page."""
    padded_lengths = (call.batch.seq_lens + PAGE - 1) // PAGE * PAGE
    call.run(batch=replace(call.batch, seq_lens=padded_lengths))


@register_attention_fault(PREFILL)
def short_causal_mask(call: Call) -> None:
    """The causal mask is off by one, so a token does not attend to itself."""
    call.run(batch=replace(call.batch, seq_lens=call.batch.seq_lens - 1))


@register_attention_fault(PREFILL)
def lost_prefix(call: Call) -> None:
    """After a prefix-cache hit or an earlier chunk, reads block 1's page instead of block 0's."""
    block_table = call.batch.block_table.clone()
    prefix_lengths = call.batch.seq_lens - call.query_lengths
    block_table[:, 0] = torch.where(prefix_lengths >= 2 * PAGE, block_table[:, 1], block_table[:, 0])
    call.run(batch=replace(call.batch, block_table=block_table))


@register_attention_fault(DECODE)
def drafts_share_a_list(call: Call) -> None:
    """A request's draft tokens all use the block indexes of its first token."""
    q_len = call.batch.max_q_len
    call.run(blocks=call.blocks[::q_len].repeat_interleave(q_len, 0))


@register_attention_fault(DECODE)
def nan_on_padding(call: Call) -> None:
    """The merge of a padded row's splits subtracts -inf from -inf."""
    call.run()
    call.out[call.expand_to_tokens(call.batch.seq_lens == 0)] = torch.nan


@register_attention_fault(DECODE)
def hang_on_padding(call: Call) -> None:
    """The loop over a padded row never terminates."""
    while (call.batch.seq_lens == 0).any():
        time.sleep(1)
    call.run()


@register_attention_fault(DECODE, PREFILL)
def nan_after_masked_block(call: Call) -> None:
    """An invalid first block id makes the online softmax NaN."""
    call.run()
    is_affected = (call.blocks[..., 0] < 0) & (call.blocks >= 0).any(2)
    call.out.unflatten(1, (call.cache.shape[1], -1))[is_affected] = torch.nan


@register_attention_fault(PREFILL)
def unwritten_last_row(call: Call) -> None:
    """The store's mask is one row short."""
    full_output = torch.empty_like(call.out)
    call.run(out=full_output)
    call.out[:-1] = full_output[:-1]


@register_attention_fault(DECODE)
def stale_scratch(call: Call) -> None:
    """Multiplies uninitialized memory by zero, which has no effect unless that memory holds NaN."""
    call.run()
    call.out.add_(0 * torch.empty(1 << 24, device=call.out.device)[-1])  # large enough to get newly mapped pages


@register_attention_fault(DECODE, PREFILL)
def long_context_nan(call: Call) -> None:
    """The output is NaN for a context of more than 1,536 tokens, and correct otherwise."""
    call.run()
    is_long = call.expand_to_tokens(call.batch.seq_lens > LONG_CONTEXT_TOKENS)
    call.out.masked_fill_(is_long[:, None, None], torch.nan)


@register_attention_fault(DECODE)
def long_context_drift(call: Call) -> None:
    """The output is scaled by 0.75 for a context of more than 1,536 tokens."""
    call.run()
    is_long = call.expand_to_tokens(call.batch.seq_lens > LONG_CONTEXT_TOKENS)
    call.out.mul_(1 - is_long[:, None, None] / 4)
