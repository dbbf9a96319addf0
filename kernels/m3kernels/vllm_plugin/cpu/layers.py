"""Plain PyTorch for M3's RMSNorm, its fused QK-norm, RoPE and cache insert, and its MoE block."""

from typing import Any

import torch
from torch import Tensor, nn

from ...batch import HEAD_DIM


def _apply_rmsnorm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return nn.functional.rms_norm(x.float(), x.shape[-1:], 1 + weight.float(), eps).to(x.dtype)


def _forward_rmsnorm(self: Any, x: Tensor, residual: Tensor | None = None, mxfp8: bool = False) -> Any:
    """Replaces `MiniMAXGemmaRMSNorm.forward`."""
    if residual is None:
        return _apply_rmsnorm(x, self.weight, self.variance_epsilon)
    residual = x + residual
    return _apply_rmsnorm(residual, self.weight, self.variance_epsilon), residual


def write_cache(cache: Tensor, slot_mapping: Tensor, rows: Tensor) -> None:
    """`cache` is [pages, heads, page_size, channels], and `rows` is [tokens, heads, channels]. Slot -1 is padding."""
    page_size = cache.shape[2]
    token_indices = (slot_mapping >= 0).nonzero()[:, 0]
    slots = slot_mapping[token_indices]
    cache[slots // page_size, :, slots % page_size] = rows[token_indices].to(cache.dtype)


def _apply_qknorm_rope_and_insert(
    qkv: Tensor,
    q_norm_weight: Tensor,
    k_norm_weight: Tensor,
    cos_sin_cache: Tensor,
    positions: Tensor,
    num_heads: int,
    num_kv_heads: int,
    rotary_dim: int,
    eps: float,
    index_q_norm_weight: Any = None,
    index_k_norm_weight: Any = None,
    num_index_heads: int = 0,
    slot_mapping: Any = None,
    index_slot_mapping: Any = None,
    kv_cache: Any = None,
    index_cache: Any = None,
    block_size: int = 0,
    q_out: Any = None,
    index_q_out: Any = None,
    kv_cache_dtype: str = "auto",
    **unused_options: Any,
) -> None:
    """Replaces `fused_minimax_m3_qknorm_rope_kv_insert`.

    `qkv` is [q | k | v], followed on sparse layers by [index_q | index_k]. It is modified in place. Only sparse layers
    write to the caches here.
    """
    if kv_cache_dtype != "auto":
        raise NotImplementedError(f"the CPU engine needs --kv-cache-dtype auto, not {kv_cache_dtype}")
    cos, sin = cos_sin_cache[positions][:, None].chunk(2, -1)

    def apply_rmsnorm_rope(heads: Tensor, weight: Tensor) -> None:
        pair_count = rotary_dim // 2
        normalized = _apply_rmsnorm(heads, weight, eps)
        low, high, unrotated = normalized.split([pair_count, pair_count, HEAD_DIM - rotary_dim], -1)
        heads.copy_(torch.cat([low * cos - high * sin, high * cos + low * sin, unrotated], -1))

    is_sparse_layer = num_index_heads > 0
    index_k_heads = 1 if is_sparse_layer else 0
    head_counts = [num_heads, num_kv_heads, num_kv_heads, num_index_heads, index_k_heads]
    q, k, v, index_q, index_k = qkv.unflatten(1, (-1, HEAD_DIM)).split(head_counts, 1)
    apply_rmsnorm_rope(q, q_norm_weight)
    apply_rmsnorm_rope(k, k_norm_weight)
    if not is_sparse_layer:
        return
    apply_rmsnorm_rope(index_q, index_q_norm_weight)
    apply_rmsnorm_rope(index_k, index_k_norm_weight)
    q_out.copy_(q.flatten(1))
    index_q_out.copy_(index_q.flatten(1))
    write_cache(kv_cache, slot_mapping, torch.cat([k, v], -1))
    write_cache(index_cache[:, None], index_slot_mapping, index_k)


def _make_expert(hidden_size: int, intermediate_size: int) -> nn.ModuleDict:
    """`w1`, `w3` and `w2` are the gate, up and down projections."""
    return nn.ModuleDict(
        {
            "w1": nn.Linear(hidden_size, intermediate_size, bias=False),
            "w3": nn.Linear(hidden_size, intermediate_size, bias=False),
            "w2": nn.Linear(intermediate_size, hidden_size, bias=False),
        }
    )


class MoE(nn.Module):
    """Replaces `MiniMaxM3MoE`: sigmoid-routed experts and a shared expert. Parameter names follow the checkpoint."""

    ffn_all_reduce_deferred = False

    def __init__(self, config: Any, prefix: str, **unused_options: Any) -> None:
        from vllm.models.minimax_m3.nvidia.model import MiniMaxM3MLP

        super().__init__()
        expert_count = config.num_local_experts
        self.top_k = config.num_experts_per_tok
        self.routed_scaling_factor = config.routed_scaling_factor
        self.gate = nn.Linear(config.hidden_size, expert_count, bias=False)
        self.e_score_correction_bias = nn.Parameter(torch.zeros(expert_count))
        self.shared_experts = MiniMaxM3MLP(config, config.intermediate_size, prefix=f"{prefix}.shared_experts")
        self.experts = nn.ModuleList(
            _make_expert(config.hidden_size, config.intermediate_size) for _ in range(expert_count)
        )

    def defers_finalize(self, num_tokens: int) -> bool:
        return False

    def forward(self, hidden_states: Tensor) -> Any:
        router_scores = self.gate(hidden_states).float().sigmoid()
        topk_ids = (router_scores + self.e_score_correction_bias).topk(self.top_k).indices
        topk_weights = router_scores.gather(1, topk_ids)
        topk_weights = topk_weights / topk_weights.sum(1, keepdim=True) * self.routed_scaling_factor
        topk_weights = topk_weights.to(hidden_states.dtype)
        output = self.shared_experts(hidden_states)
        for expert_id in topk_ids.unique().tolist():
            token_indices, topk_indices = (topk_ids == expert_id).nonzero(as_tuple=True)
            expert = self.experts[expert_id]
            expert_input = hidden_states[token_indices]
            gate_up = torch.cat([expert.w1(expert_input), expert.w3(expert_input)], -1)
            expert_output = expert.w2(self.shared_experts.act_fn(gate_up))
            output.index_add_(0, token_indices, expert_output * topk_weights[token_indices, topk_indices, None])
        return output


def install() -> None:
    from vllm import _custom_ops
    from vllm.models.minimax_m3.nvidia import model

    _custom_ops.fused_minimax_m3_qknorm_rope_kv_insert = _apply_qknorm_rope_and_insert
    model.MiniMAXGemmaRMSNorm.forward = _forward_rmsnorm
    model.MiniMaxM3MoE = MoE
