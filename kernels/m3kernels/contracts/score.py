"""The contract of `index_score`, against a dense float64 oracle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..batch import HEAD_DIM, PAGE, ceil_div
from ..page_indices import build_kv_page_indices
from ..registry import Op
from .case import DTYPES, Case, GpuRequirement, require, require_within_tolerance
from .graphs import capture_graph
from .inputs import Step, copy_metadata, make_cache, make_step, read_cache, sample_choice, sample_lengths, sample_normal
from .snapshots import GuardedOp

RTOL = 1e-5
ATOL = 1e-4
# Hopper's FP8 tensor cores keep about 13 bits of a sum. This is twice the largest error measured on an H200.
HOPPER_FP8_RTOL = 2**-9
HOPPER_FP8_ATOL = 2**-6
PROXY_TOLERANCE = 2e-2
ORACLE_TILE_TOKENS = 128


@dataclass(frozen=True, kw_only=True)
class Shape:
    heads: int
    lengths: Sequence[int]
    q_lens: int | Sequence[int]
    first_page: int = 1


SHAPES = {
    "one_page": Shape(heads=1, lengths=[128], q_lens=1),
    "page_edges": Shape(heads=4, lengths=[1, 128, 129], q_lens=1),
    "drafts": Shape(heads=1, lengths=[1025, 130, 3], q_lens=3),
    "drafts_4_heads": Shape(heads=4, lengths=[1027, 4097], q_lens=3),
    "padded_rows": Shape(heads=2, lengths=[1024, 0, 512, 0], q_lens=2),
    "drafts_32_rows": Shape(heads=4, lengths=[700, 260], q_lens=8),
    "drafts_64_rows": Shape(heads=2, lengths=[700, 260], q_lens=32),
    "ragged": Shape(heads=2, lengths=[65, 300, 1500, 200], q_lens=[65, 129, 257, 1]),
    "many_requests": Shape(
        heads=1, lengths=[40 * index + 9 for index in range(20)], q_lens=[index % 9 + 1 for index in range(20)]
    ),
}
LARGE_SHAPES = {
    "long": Shape(heads=4, lengths=[33000, 32769], q_lens=1),
    "million_keys": Shape(heads=1, lengths=[1048576], q_lens=4),
    "wide_batch": Shape(heads=1, lengths=[300 + 97 * index for index in range(300)], q_lens=1),
    "long_prefill": Shape(heads=4, lengths=[180300, 5000], q_lens=[700, 2051]),
    "offsets_past_int32": Shape(heads=1, lengths=[1500], q_lens=1, first_page=2**16),
}


def _make_inputs(step: Step, heads: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    index_q = sample_normal(step.token_count, heads, HEAD_DIM, dtype=dtype)
    cache = make_cache(step, (PAGE, HEAD_DIM), dtype)
    return index_q, cache


def _compute_oracle(index_q: Tensor, cache: Tensor, step: Step, shape: torch.Size) -> Tensor:
    expected = torch.zeros(shape, dtype=torch.float64)
    positions = torch.tensor(step.positions)
    for request_index, length in enumerate(step.lengths):
        keys = read_cache(step, cache, request_index)
        block_count = ceil_div(length, PAGE)
        for tokens in step.get_token_indices(request_index).split(ORACLE_TILE_TOKENS):
            logits = torch.einsum("thd,kd->htk", index_q.double()[tokens], keys)
            logits = logits.masked_fill(torch.arange(length) > positions[tokens, None], -torch.inf)
            logits = torch.nn.functional.pad(logits, (0, block_count * PAGE - length), value=-torch.inf)
            expected[:, tokens, :block_count] = logits.unflatten(2, (block_count, PAGE)).amax(3)
    return expected


def _get_tolerances(scores: Tensor, cache_dtype: torch.dtype) -> tuple[float, float]:
    """The relative and the absolute tolerance."""
    is_hopper = scores.is_cuda and torch.cuda.get_device_capability()[0] == 9
    if is_hopper and cache_dtype == DTYPES["fp8"]:
        return HOPPER_FP8_RTOL, HOPPER_FP8_ATOL
    return RTOL, ATOL


def _compare_scores(scores: Tensor, index_q: Tensor, cache: Tensor, step: Step) -> float:
    token_count, heads, _ = index_q.shape
    require(scores.dtype == torch.float32, f"scores are {scores.dtype}, not fp32")
    require(
        scores.shape[:2] == (heads, token_count) and scores.shape[2] >= step.batch.max_blocks,
        f"scores have the shape {list(scores.shape)}, expected [{heads}, {token_count}, >={step.batch.max_blocks}]",
    )
    expected = _compute_oracle(index_q, cache, step, scores.shape)
    is_undefined = torch.arange(scores.shape[2]) >= step.visible_block_counts[:, None]
    rtol, atol = _get_tolerances(scores, cache.dtype)
    errors = (scores - expected).abs().masked_fill(is_undefined, 0)
    tolerances = atol + rtol * expected.abs().masked_fill(is_undefined, 0)
    return require_within_tolerance(errors, tolerances, "the error of [head, token, block]")


def _check_against_oracle(op: Op, shape: Shape, dtype: torch.dtype) -> float:
    step = make_step(shape.lengths, shape.q_lens, shape.first_page)
    index_q, cache = _make_inputs(step, shape.heads, dtype)
    scores = op(index_q, cache, step.batch)
    return _compare_scores(scores, index_q, cache, step)


def _check_random_shape(op: Op, dtype: torch.dtype) -> float:
    heads = sample_choice((1, 2, 4))
    lengths, q_lens = sample_lengths(max_length=2000, max_q_len=sample_choice((4, 80)))
    return _check_against_oracle(op, Shape(heads=heads, lengths=lengths, q_lens=q_lens), dtype)


def _compute_proxy_scores(index_q: Tensor, cache: Tensor, step: Step) -> Tensor:
    """A second scorer, modelled on MSA's: dense fp32 logits over the flat page list, max-pooled by block.

    Each request must have one query token.
    """
    block_table = step.batch.block_table.cpu()
    seq_lens = step.batch.seq_lens.cpu()
    with torch.device("cpu"):
        flat_page_ids = build_kv_page_indices(block_table, seq_lens, PAGE)
    page_counts = [ceil_div(length, PAGE) for length in step.lengths]
    scores = torch.full((index_q.shape[1], len(index_q), step.batch.max_blocks), -torch.inf)
    for token, page_ids in enumerate(flat_page_ids.split(page_counts)):
        keys = cache.float()[page_ids].flatten(0, 1)[: step.lengths[token]]
        logits = index_q[token].float() @ keys.T
        scores[:, token, : len(page_ids)] = torch.nn.functional.max_pool1d(logits, PAGE, ceil_mode=True)
    return scores


def _check_against_proxy(op: Op, dtype: torch.dtype) -> float:
    step = make_step([1025, 4097, 300], q_lens=1)
    index_q, cache = _make_inputs(step, heads=1, dtype=dtype)
    expected = _compute_proxy_scores(index_q, cache, step)
    is_defined = expected.isfinite()
    tolerances = PROXY_TOLERANCE * (1 + expected.nan_to_num(neginf=0).abs())
    scores = op(index_q, cache, step.batch)[..., : expected.shape[2]]
    errors = (scores - expected)[is_defined].abs()
    return require_within_tolerance(errors, tolerances[is_defined], "the difference from the proxy scorer")


def _check_graph_replay(op: GuardedOp, dtype: torch.dtype) -> float:
    capture_step = make_step([1025, 4097], q_lens=1)
    replay_step = make_step([4097, 513], q_lens=1)
    index_q, cache = _make_inputs(capture_step, heads=2, dtype=dtype)
    replay_graph, scores = capture_graph(op, lambda function: function(index_q, cache, capture_step.batch))
    replay_q, replay_cache = _make_inputs(replay_step, heads=2, dtype=dtype)
    copy_metadata(capture_step, replay_step)
    index_q.copy_(replay_q)
    cache[: len(replay_cache)] = replay_cache
    replay_graph()
    return _compare_scores(scores, index_q, cache, replay_step)


def generate_cases(op_name: str) -> Iterator[Case]:
    for dtype_name, dtype in DTYPES.items():
        for label, shape in (SHAPES | LARGE_SHAPES).items():
            requirement = GpuRequirement.LARGE if label in LARGE_SHAPES else None
            options = {"shape": shape, "dtype": dtype}
            yield Case(op_name, f"{dtype_name}-{label}", _check_against_oracle, options, requirement)
        options = {"dtype": dtype}
        yield Case(op_name, f"{dtype_name}-drawn", _check_random_shape, options)
        yield Case(op_name, f"{dtype_name}-proxy", _check_against_proxy, options)
        yield Case(op_name, f"{dtype_name}-graph_replay", _check_graph_replay, options, GpuRequirement.CUDA_GRAPH)
