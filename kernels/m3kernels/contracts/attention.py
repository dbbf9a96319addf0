"""The contracts of `sparse_decode` and `sparse_prefill`, against a dense float64 oracle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..batch import HEAD_DIM, PAGE, TOPK
from ..reference import dense_attention
from ..registry import Op
from .case import DTYPES, Case, GpuRequirement, ViolationError, require, require_within_tolerance
from .graphs import capture_graph
from .inputs import (
    STRIDED_LAYOUTS,
    IndexLayout,
    Step,
    convert_layout,
    copy_metadata,
    make_block_indexes,
    make_cache,
    make_step,
    read_cache,
    sample_normal,
)
from .snapshots import GuardedOp

SOFTMAX_SCALE = HEAD_DIM**-0.5
ROW_LIMIT = 0.0075  # relative L2 error. Correct bf16 kernels give about 0.003, and one dropped block about 0.25.
ORACLE_TILE_TOKENS = 32


@dataclass(frozen=True)
class Shape:
    lengths: Sequence[int]
    q_lens: int | Sequence[int]
    kv_heads: int = 2
    group_size: int = 16  # query heads per KV head
    topk: int = TOPK
    overlapping: bool = False
    has_invalid_ids: bool = False  # puts invalid block ids before valid ones, and gives the last token no valid id
    kv_scales: tuple[float, float] | None = None
    first_page: int = 1


SHAPES = {
    "sparse_decode": {
        "one_page": Shape([128], q_lens=1, kv_heads=1, group_size=8),
        "page_edges": Shape([1, 128, 129], q_lens=1),
        "drafts": Shape([1025, 4097], q_lens=3, kv_heads=4, group_size=4),
        "padded_rows": Shape([1024, 0, 512, 0], q_lens=2, kv_heads=1, group_size=8),
        "skipped_ids": Shape([2500, 700, 300], q_lens=1, has_invalid_ids=True),
        "top4": Shape([900, 200], q_lens=1, group_size=2, topk=4),
    },
    "sparse_prefill": {
        "no_prefix": Shape([3, 131], q_lens=[3, 131], kv_heads=1, group_size=4),
        "unaligned_prefix": Shape([2309, 140], q_lens=[17, 20], group_size=8),
        "overlapping": Shape([4100], q_lens=[24], kv_heads=1, overlapping=True),
        "short_chunks": Shape([4097, 300], q_lens=[2, 1]),
        "many_requests": Shape(
            [20 * index + 5 for index in range(18)],
            q_lens=[index % 5 + 1 for index in range(18)],
            kv_heads=1,
            group_size=4,
        ),
        "skipped_ids": Shape([2500, 300], q_lens=[9, 5], has_invalid_ids=True),
        "top4": Shape([900, 40], q_lens=[30, 40], group_size=2, topk=4),
        "group_of_6": Shape([300], q_lens=[47], kv_heads=1, group_size=6),
    },
}
LARGE_SHAPES = {
    "sparse_decode": {
        "wide_batch": Shape([300 + 61 * index for index in range(150)], q_lens=1, kv_heads=4),
        "offsets_past_int32": Shape([2500], q_lens=1, kv_heads=1, first_page=2**15),
    },
    "sparse_prefill": {
        "long": Shape([180300, 5000], q_lens=[700, 2051], kv_heads=1),
        "long_overlapping": Shape([40000], q_lens=[1500], group_size=8, overlapping=True),
        "many_tokens": Shape([3000, 2500], q_lens=[1200, 1500], kv_heads=4),
        "offsets_past_int32": Shape([2500], q_lens=[200], kv_heads=1, first_page=2**15),
    },
}


@dataclass(frozen=True)
class Inputs:
    step: Step
    q: Tensor
    cache: Tensor
    blocks: Tensor
    kv_scales: dict[str, Tensor]  # by parameter name

    def run_op(self, op: Op, layout: IndexLayout = IndexLayout.TOKEN_MAJOR, **options: Any) -> Tensor:
        out = torch.full_like(self.q, torch.nan)
        blocks = convert_layout(self.blocks, layout)
        op(self.q, self.cache, blocks, self.step.batch, out, SOFTMAX_SCALE, **self.kv_scales, **options)
        return out


def _make_inputs(shape: Shape, dtype: torch.dtype) -> Inputs:
    step = make_step(shape.lengths, shape.q_lens, shape.first_page)
    blocks = make_block_indexes(step, shape.kv_heads, shape.overlapping, shape.topk)
    if shape.has_invalid_ids:
        blocks[..., 0] = -1
        blocks[..., 1] = step.batch.max_blocks + 1
        blocks[-1] = -1
    kv_scales = {}
    if shape.kv_scales:
        k_scale, v_scale = shape.kv_scales
        kv_scales = {"k_scale": torch.tensor(k_scale), "v_scale": torch.tensor(v_scale)}
    q = sample_normal(step.token_count, shape.kv_heads * shape.group_size, HEAD_DIM)
    cache = make_cache(step, (shape.kv_heads, PAGE, 2 * HEAD_DIM), dtype)
    return Inputs(step, q, cache, blocks, kv_scales)


def _compute_oracle(inputs: Inputs) -> Tensor:
    step = inputs.step
    kv_heads = inputs.cache.shape[1]
    grouped_q = inputs.q.double().unflatten(1, (kv_heads, -1))  # [tokens, kv_heads, group, dim]
    expected = torch.zeros_like(grouped_q)
    positions = torch.tensor(step.positions)
    for request_index, length in enumerate(step.lengths):
        keys, values = read_cache(step, inputs.cache, request_index).split(HEAD_DIM, -1)
        keys = keys * inputs.kv_scales.get("k_scale", 1)
        values = values * inputs.kv_scales.get("v_scale", 1)
        key_positions = torch.arange(length)
        for tokens in step.get_token_indices(request_index).split(ORACLE_TILE_TOKENS):
            selection_mask = (inputs.blocks[tokens, :, :, None] == key_positions // PAGE).any(2)
            causal_mask = key_positions <= positions[tokens, None, None]
            mask = selection_mask & causal_mask  # [tokens, kv_heads, keys]
            logits = torch.einsum("thgd,khd->thgk", grouped_q[tokens], keys) * SOFTMAX_SCALE
            probabilities = logits.masked_fill(~mask[:, :, None], -torch.inf).softmax(-1).nan_to_num(0)
            expected[tokens] = torch.einsum("thgk,khd->thgd", probabilities, values)
    return expected.flatten(1, 2)


def compare_rows(out: Tensor, expected: Tensor, tolerance: float = ROW_LIMIT) -> float:
    """Checks the relative L2 error of each [token, head] row. Returns the largest fraction of `tolerance` used."""
    nonfinite_rows = (~out.isfinite()).any(2).nonzero()
    first_row = nonfinite_rows[:1].flatten().tolist()
    require(len(nonfinite_rows) == 0, f"{len(nonfinite_rows)} rows are not finite, first [token, head] {first_row}")
    norms = expected.norm(dim=2)
    require(not out[norms == 0].any(), "a row with no key is not exactly zero")
    errors = (out - expected).norm(dim=2) / norms.masked_fill(norms == 0, 1)
    return require_within_tolerance(errors, tolerance, "the relative error of [token, head]")


def _check_against_oracle(op: Op, shape: Shape, dtype: torch.dtype, **options: Any) -> float:
    inputs = _make_inputs(shape, dtype)
    out = inputs.run_op(op, **options)
    return compare_rows(out, _compute_oracle(inputs))


def _check_layout_invariance(op: Op, shape: Shape, dtype: torch.dtype, **options: Any) -> float:
    """The output must be bitwise identical for every layout of the block indexes."""
    inputs = _make_inputs(shape, dtype)
    compact_out = inputs.run_op(op, **options)
    for layout in STRIDED_LAYOUTS:
        strided_out = inputs.run_op(op, layout, **options)
        row_differs = (strided_out.view(torch.int16) != compact_out.view(torch.int16)).any(2)
        message = f"{layout} indexes change {int(row_differs.sum())} of {row_differs.numel()} rows"
        require(not row_differs.any(), message)
    return compare_rows(compact_out, _compute_oracle(inputs))


def _check_against_dense_reference(op: Op, dtype: torch.dtype) -> float:
    """Up to 2,048 keys, every block is selected, so dense attention must agree. Each side may err by `ROW_LIMIT`."""
    inputs = _make_inputs(Shape([2048, 129], q_lens=2, kv_heads=1), dtype)
    expected = torch.full_like(inputs.q, torch.nan)
    keys, values = inputs.cache.split(HEAD_DIM, -1)
    dense_attention(inputs.q, keys, values, inputs.step.batch, expected, SOFTMAX_SCALE)
    return compare_rows(inputs.run_op(op), expected.double(), 2 * ROW_LIMIT)


def _check_out_of_bounds_view_is_rejected(op: Op, shape: Shape) -> None:
    """The storage is large enough for the view's element count, but not for its extent."""
    inputs = _make_inputs(shape, torch.bfloat16)
    blocks = convert_layout(inputs.blocks, IndexLayout.GAPPED)
    blocks.untyped_storage().resize_(int(blocks.storage_offset() + blocks.numel()) * blocks.element_size())
    try:
        op(inputs.q, inputs.cache, blocks, inputs.step.batch, torch.empty_like(inputs.q), SOFTMAX_SCALE)
    except ValueError:
        return
    raise ViolationError("the op accepted block indexes that extend past their storage")


def _check_graph_replay(op: GuardedOp, dtype: torch.dtype) -> float:
    captured = _make_inputs(Shape([1025, 4097, 600], q_lens=2), dtype)
    replayed = _make_inputs(Shape([4097, 513, 130], q_lens=2), dtype)
    replay_graph, out = capture_graph(op, captured.run_op)
    copy_metadata(captured.step, replayed.step)
    captured.q.copy_(replayed.q)
    captured.blocks.copy_(replayed.blocks)
    captured.cache[: len(replayed.cache)] = replayed.cache
    replay_graph()
    return compare_rows(out, _compute_oracle(replayed))


def _generate_decode_cases(op_name: str, dtype_name: str, dtype: torch.dtype) -> Iterator[Case]:
    for splits in (1, 2, 3, 4, 8, 16, 32):
        options = {"shape": Shape([4097, 300], q_lens=1, kv_heads=1), "dtype": dtype, "splits": splits}
        yield Case(op_name, f"{dtype_name}-splits{splits}", _check_against_oracle, options)
    for shape, requirement in (
        (Shape([4097, 2600], q_lens=1), None),
        (Shape([4097], q_lens=5), None),
        (Shape([4097, 2600], q_lens=32), GpuRequirement.LARGE),
        (Shape([4097, 2600], q_lens=33), GpuRequirement.LARGE),
    ):
        for splits in (1, 2):
            label = f"{dtype_name}-strides-q{shape.q_lens}-splits{splits}"
            options = {"shape": shape, "dtype": dtype, "splits": splits}
            yield Case(op_name, label, _check_layout_invariance, options, requirement)
    options = {"dtype": dtype}
    yield Case(op_name, f"{dtype_name}-equals_dense", _check_against_dense_reference, options)
    yield Case(op_name, f"{dtype_name}-graph_replay", _check_graph_replay, options, GpuRequirement.CUDA_GRAPH)


def generate_cases(op_name: str) -> Iterator[Case]:
    for dtype_name, dtype in DTYPES.items():
        for label, shape in (SHAPES[op_name] | LARGE_SHAPES[op_name]).items():
            requirement = GpuRequirement.LARGE if label in LARGE_SHAPES[op_name] else None
            options = {"shape": shape, "dtype": dtype}
            yield Case(op_name, f"{dtype_name}-{label}", _check_against_oracle, options, requirement)
        if op_name == "sparse_decode":
            yield from _generate_decode_cases(op_name, dtype_name, dtype)
        else:
            options = {"shape": Shape([2200], q_lens=[4]), "dtype": dtype}
            yield Case(op_name, f"{dtype_name}-strides", _check_layout_invariance, options)
    base_shape = replace(SHAPES[op_name]["skipped_ids"], has_invalid_ids=False)
    scaled_shape = replace(base_shape, kv_scales=(0.37, 2.5))
    yield Case(op_name, "fp8-scales", _check_against_oracle, {"shape": scaled_shape, "dtype": DTYPES["fp8"]})
    yield Case(
        op_name, "view_extent", _check_out_of_bounds_view_is_rejected, {"shape": base_shape}, compares_output=False
    )
