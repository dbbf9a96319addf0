"""Plain PyTorch for the C++ CPU ops that vLLM's CUDA wheel does not ship.

The names of the functions and their parameters are those of `vllm._cpu_ops`. `idx_mapping` maps a request's index in
the batch to the index of its state in the model runner, and `query_start_loc` holds the cumulative query lengths. Each
step samples one token for each request.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...batch import ceil_div
from .layers import write_cache


def _iterate_requests(request_values: Tensor, query_start_loc: Tensor) -> Iterator[tuple[int, int, int]]:
    """Yields each request's entry of `request_values`, and the start and the end of its tokens in the batch."""
    token_ranges = itertools.pairwise(query_start_loc.tolist())  # may be padded past the last request
    for value, (start, end) in zip(request_values.tolist(), token_ranges, strict=False):
        yield value, start, end


def prepare_prefill_inputs_cpu(
    input_ids: Tensor,
    next_prefill_tokens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    all_token_ids: Tensor,
    prefill_len: Tensor,
    num_computed_tokens: Tensor,
) -> None:
    for state_index, start, end in _iterate_requests(idx_mapping, query_start_loc):
        first_position = int(num_computed_tokens[state_index])
        prompt_length = int(prefill_len[state_index])
        if first_position >= prompt_length:
            continue
        next_position = first_position + end - start
        input_ids[start:end] = all_token_ids[state_index, first_position:next_position]
        next_token = all_token_ids[state_index, next_position] if next_position < prompt_length else 0
        next_prefill_tokens[..., state_index] = next_token


def prepare_pos_seq_lens_cpu(
    idx_mapping: Tensor, query_start_loc: Tensor, num_computed_tokens: Tensor, pos: Tensor, seq_lens: Tensor
) -> None:
    seq_lens.zero_()
    for batch_index, (state_index, start, end) in enumerate(_iterate_requests(idx_mapping, query_start_loc)):
        first_position = int(num_computed_tokens[state_index])
        seq_len = first_position + end - start
        pos[start:end] = torch.arange(first_position, seq_len)
        seq_lens[batch_index] = seq_len


def combine_sampled_and_draft_tokens_cpu(
    input_ids: Tensor,
    idx_mapping: Tensor,
    last_sampled_tokens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    prefill_len: Tensor,
    draft_tokens: Tensor,
    cu_num_logits: Tensor,
    num_logits: int,
    num_new_sampled_tokens: int,
) -> Tensor:
    """Writes each decoding request's last sampled token to `input_ids`. Returns the indices that need logits."""
    request_count = len(idx_mapping)
    if num_logits != request_count or num_new_sampled_tokens != 1:
        raise NotImplementedError("the CPU engine does not support speculative decoding")
    last_token_indices = query_start_loc[1 : request_count + 1].long() - 1
    is_decoding = seq_lens[:request_count] > prefill_len[idx_mapping]
    input_ids[last_token_indices[is_decoding]] = last_sampled_tokens[idx_mapping[is_decoding], 0].to(input_ids.dtype)
    return last_token_indices


def post_update_cpu(
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    last_sampled_tokens: Tensor,
    output_bin_counts: Tensor | None,
    sampled_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor | None,
    all_token_ids: Tensor,
    total_len: Tensor,
) -> None:
    """Appends the sampled tokens to each request's state."""
    for batch_index, state_index in enumerate(idx_mapping.tolist()):
        if state_index < 0:
            continue
        for token_id in sampled_tokens[batch_index, : int(num_sampled[batch_index])].tolist():
            last_sampled_tokens[state_index] = token_id
            all_token_ids[state_index, int(total_len[state_index])] = token_id
            total_len[state_index] += 1
            if output_bin_counts is not None:
                output_bin_counts[state_index, token_id] += 1
        query_length = 0
        if query_start_loc is not None:
            query_length = int(query_start_loc[batch_index + 1] - query_start_loc[batch_index])
        num_computed_tokens[state_index] += query_length - int(num_rejected[batch_index])


def gather_block_table_cpu(
    block_table: Tensor, output: Tensor, idx_mapping: Tensor, num_blocks: Tensor, num_reqs_padded: int
) -> None:
    for batch_index, state_index in enumerate(idx_mapping.tolist()):
        block_count = int(num_blocks[state_index])
        output[batch_index, :block_count] = block_table[state_index, :block_count]


def compute_slot_mapping_cpu(
    block_table: Tensor,
    slot_mapping: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    positions: Tensor,
    block_size: int,
    mapping_enabled: bool,
    pad_slot_id: int,
) -> None:
    slot_mapping.fill_(pad_slot_id)
    if not mapping_enabled:
        return
    for state_index, start, end in _iterate_requests(idx_mapping, query_start_loc):
        request_positions = positions[start:end]
        block_ids = block_table[state_index, request_positions // block_size].long()
        slot_mapping[start:end] = block_ids * block_size + request_positions % block_size


def get_prompt_logprobs_token_ids_cpu(
    num_tokens: int, query_start_loc: Tensor, idx_mapping: Tensor, num_computed_tokens: Tensor, all_token_ids: Tensor
) -> Tensor:
    """The id of the token that follows each token of the batch."""
    target_ids = torch.zeros(num_tokens, dtype=torch.int64)
    for state_index, start, end in _iterate_requests(idx_mapping, query_start_loc):
        first_target = int(num_computed_tokens[state_index]) + 1
        next_token_ids = all_token_ids[state_index, first_target : first_target + end - start]
        target_ids[start : start + len(next_token_ids)] = next_token_ids
    return target_ids


def gumbel_sample_cpu(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    positions: Tensor,
    apply_temperature: bool,
    is_drafting: bool,
    use_fp64: bool,
) -> Tensor:
    """Gumbel-max sampling. It is deterministic for each (seed, position), but differs from vLLM's random stream."""
    sampled_ids = logits.argmax(-1)
    for batch_index, state_index in enumerate(expanded_idx_mapping.tolist()):
        request_temperature = float(temperature[state_index])
        if request_temperature > 0:
            seed = hash((int(seeds[state_index]), int(positions[batch_index]))) % 2**63
            noise = torch.empty(logits.shape[1], dtype=torch.float64)
            noise.exponential_(generator=torch.Generator().manual_seed(seed))
            scaled_logits = logits[batch_index] / (request_temperature if apply_temperature else 1)
            sampled_ids[batch_index] = (scaled_logits - noise.log()).argmax()
    return sampled_ids


def apply_logit_bias_cpu(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    positions: Tensor,
    num_allowed_token_ids: Tensor,
    allowed_token_ids: Tensor,
    num_logit_bias: Tensor,
    logit_bias_token_ids: Tensor,
    logit_bias: Tensor,
    min_lens: Tensor,
    num_stop_token_ids: Tensor,
    restore_when_all_masked: Tensor,
    stop_token_ids: Tensor,
    check_all_masked_rows: Any,
) -> None:
    """Implements the sampling parameters `allowed_token_ids`, `logit_bias` and `min_tokens`."""
    for row, state_index, position in zip(logits, expanded_idx_mapping.tolist(), positions.tolist(), strict=False):
        if allowed_count := num_allowed_token_ids[state_index]:
            is_disallowed = torch.ones_like(row, dtype=torch.bool)
            is_disallowed[allowed_token_ids[state_index, :allowed_count]] = False
            row[is_disallowed] = -torch.inf
        bias_count = num_logit_bias[state_index]
        row[logit_bias_token_ids[state_index, :bias_count]] += logit_bias[state_index, :bias_count]
        if position + 1 < min_lens[state_index]:
            stop_ids = stop_token_ids[state_index, : num_stop_token_ids[state_index]].long()
            masked_row = row.index_fill(0, stop_ids, -torch.inf)
            if not (restore_when_all_masked[state_index] and masked_row.isneginf().all()):
                row.copy_(masked_row)


def cpu_topk_topp_exact(logits: Tensor, k: Tensor | None, p: Tensor | None) -> None:
    sorted_logits, sorted_ids = logits.sort(-1, descending=True)
    if k is not None:
        sorted_logits.masked_fill_(torch.arange(sorted_logits.shape[1]) >= k[:, None], -torch.inf)
    if p is not None:
        cumulative_probabilities = sorted_logits.softmax(-1).cumsum(-1)
        sorted_logits[:, 1:].masked_fill_(cumulative_probabilities[:, :-1] >= p[:, None], -torch.inf)
    logits.scatter_(1, sorted_ids, sorted_logits)


def cpu_attn_get_scheduler_metadata(**unused_options: Any) -> None:
    """`cpu_attention_with_kv_cache` needs no schedule."""


def cpu_attn_reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    isa: str,
    **unused_options: Any,
) -> None:
    write_cache(key_cache, slot_mapping, key)
    write_cache(value_cache, slot_mapping, value)


def _read_cache(cache: Tensor, page_ids: Tensor, seq_len: int) -> Tensor:
    """[1, kv_heads, seq_len, head_dim]."""
    return cache[page_ids].transpose(0, 1).flatten(1, 2)[None, :, :seq_len]


def cpu_attention_with_kv_cache(
    *,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    block_table: Tensor,
    **unused_options: Any,
) -> None:
    """Causal attention for M3's dense layers, which have no sliding window, ALiBi, soft cap or attention sinks."""
    page_size = key_cache.shape[2]
    for batch_index, (seq_len, start, end) in enumerate(_iterate_requests(seq_lens, query_start_loc)):
        page_ids = block_table[batch_index, : ceil_div(seq_len, page_size)]
        keys = _read_cache(key_cache, page_ids, seq_len)
        values = _read_cache(value_cache, page_ids, seq_len)
        query_positions = torch.arange(seq_len - (end - start), seq_len)
        causal_mask = torch.arange(seq_len) <= query_positions[:, None]
        request_output = torch.nn.functional.scaled_dot_product_attention(
            query[None, start:end].transpose(1, 2), keys, values, causal_mask, scale=scale, enable_gqa=True
        )
        output[start:end] = request_output[0].transpose(0, 1).reshape_as(output[start:end])


REPLACEMENT_OPS = (
    prepare_prefill_inputs_cpu,
    prepare_pos_seq_lens_cpu,
    combine_sampled_and_draft_tokens_cpu,
    post_update_cpu,
    gather_block_table_cpu,
    compute_slot_mapping_cpu,
    get_prompt_logprobs_token_ids_cpu,
    gumbel_sample_cpu,
    apply_logit_bias_cpu,
    cpu_topk_topp_exact,
    cpu_attn_get_scheduler_metadata,
    cpu_attn_reshape_and_cache,
    cpu_attention_with_kv_cache,
)


def install() -> None:
    from vllm import _cpu_ops

    for function in REPLACEMENT_OPS:
        if not hasattr(_cpu_ops, function.__name__):
            raise AttributeError(f"vllm._cpu_ops has no function {function.__name__} to replace")
        setattr(_cpu_ops, function.__name__, function)
    vars(torch.ops._C)["init_cpu_memory_env"] = lambda nodes: None  # disables NUMA binding
