"""The contracts of the three FP8 producers. Q and K may round to an adjacent FP8 value. Everything else is exact."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import torch
from torch import Tensor

from ..batch import HEAD_DIM, PAGE
from ..registry import OPS, Op
from .case import DTYPES, Case, GpuRequirement, require, require_within_tolerance
from .graphs import capture_graph
from .inputs import sample_normal
from .snapshots import GuardedOp

FP8 = DTYPES["fp8"]
FP8_MAX = 448
FP8_NAN_BYTE = 0x7F  # fills the caches, so that every write is detectable
ROPE_PAIRS = 32
RTOL = 0.13
ATOL = 0.05
MAX_MISMATCH_FRACTION = 0.1  # an extra rounding through bf16 changes about 3% of the values; truncation changes half
SCAN_CHUNK_PAGES = 1024  # bounds the memory of a comparison over a large cache


class Branch(StrEnum):
    MAIN = "main"  # Q, K and V
    INDEX = "index"  # index Q and index K


BRANCH_BY_CACHE_PARAMETER = {"cache": Branch.MAIN, "index_cache": Branch.INDEX}


@dataclass(frozen=True)
class Scenario:
    op_name: str
    token_count: int
    heads: int = 8
    kv_heads: int = 2
    first_position: int = 8192
    eps: float = 1e-6
    theta: float = 5e6
    input_scale: float = 1
    first_page: int = 0

    @property
    def branches(self) -> list[Branch]:
        return [BRANCH_BY_CACHE_PARAMETER[name] for name in OPS[self.op_name].output_parameters]

    @property
    def takes_rope_table(self) -> bool:
        return "table" in OPS[self.op_name].signature.parameters

    @property
    def branch_head_counts(self) -> list[int]:
        return [sum(self.get_head_counts(branch)) for branch in self.branches]

    def get_head_counts(self, branch: Branch) -> list[int]:
        """The head counts of Q, K and V, or of index Q and index K."""
        if branch is Branch.MAIN:
            return [self.heads, self.kv_heads, self.kv_heads]
        return [self.kv_heads, 1]

    def get_page_shape(self, branch: Branch) -> tuple[int, ...]:
        if branch is Branch.MAIN:
            return self.kv_heads, PAGE, 2 * HEAD_DIM
        return PAGE, HEAD_DIM


@dataclass(frozen=True)
class Inputs:
    scenario: Scenario
    rows: Tensor
    weights: Tensor
    positions: Tensor
    slots: Tensor
    table: Tensor
    pools: dict[Branch, Tensor]  # each cache's bytes, with a guard page at each end and a gap after every page

    def get_cache_bytes(self, branch: Branch) -> Tensor:
        return self.pools[branch][1:-1, 0]

    def run_op(self, op: Op) -> tuple[Tensor, ...]:
        """Returns the queries of each branch."""
        caches = [self.get_cache_bytes(branch).view(FP8) for branch in self.pools]
        rope_argument = self.table if self.scenario.takes_rope_table else self.scenario.theta
        queries = op(self.rows, self.weights, self.positions, self.slots, *caches, self.scenario.eps, rope_argument)
        return tuple(queries) if len(caches) > 1 else (queries,)


def _make_rope_table(position_count: int, theta: float) -> Tensor:
    """Independent of `producers.rope_table`, which is under test."""
    frequencies = theta ** -(torch.arange(ROPE_PAIRS).double() / ROPE_PAIRS)
    angles = torch.arange(position_count)[:, None] * frequencies
    return torch.stack([angles.cos(), angles.sin()], 1).float()


def _make_inputs(scenario: Scenario) -> Inputs:
    token_count = scenario.token_count
    used_page_count = token_count // 32 + 2
    page_count = scenario.first_page + used_page_count
    slots = (torch.randperm(used_page_count * PAGE)[:token_count] + scenario.first_page * PAGE).int()
    slots[1::7] = -1  # padding
    slots[2::11] = page_count * PAGE  # past the last page
    row_width = sum(scenario.branch_head_counts) * HEAD_DIM
    padded_rows = sample_normal(token_count, row_width + HEAD_DIM) * scenario.input_scale
    weights = sample_normal(2 * len(scenario.branches), HEAD_DIM) / 4
    positions = torch.randperm(token_count).int() + scenario.first_position
    table = _make_rope_table(scenario.first_position + token_count, scenario.theta)
    pools = {
        branch: torch.full((page_count + 2, 2, *scenario.get_page_shape(branch)), FP8_NAN_BYTE, dtype=torch.uint8)
        for branch in scenario.branches
    }
    return Inputs(scenario, padded_rows[:, :row_width], weights, positions, slots, table, pools)


def _compute_oracle(inputs: Inputs, heads: Tensor, weight: Tensor) -> Tensor:
    """RMSNorm, and then RoPE as a complex multiplication, in float64."""
    normalized = heads / (heads.square().mean(-1, keepdim=True) + inputs.scenario.eps).sqrt() * (1 + weight.double())
    cos, sin = inputs.table[inputs.positions].double().split(1, 1)
    pairs = torch.complex(normalized[..., :ROPE_PAIRS], normalized[..., ROPE_PAIRS : 2 * ROPE_PAIRS])
    rotated = pairs * torch.complex(cos, sin)
    return torch.cat([rotated.real, rotated.imag, normalized[..., 2 * ROPE_PAIRS :]], -1)


def _quantize(values: Tensor) -> Tensor:
    return values.clamp(-FP8_MAX, FP8_MAX).float().to(FP8)


def _compare_quantized(actual: Tensor, exact: Tensor, name: str) -> float:
    require(
        actual.dtype == FP8 and actual.shape == exact.shape,
        f"{name} is {actual.dtype} {list(actual.shape)}, expected {FP8} {list(exact.shape)}",
    )
    expected = _quantize(exact).double()
    errors = (actual.double() - expected).abs()
    tolerance_used = require_within_tolerance(errors, ATOL + RTOL * expected.abs(), f"the error of {name}")
    mismatch_count = int((actual.double() != expected).sum())
    require(
        mismatch_count <= MAX_MISMATCH_FRACTION * actual.numel(),
        f"{mismatch_count} of {actual.numel()} FP8 values of {name} differ from the oracle",
    )
    return tolerance_used


def _check_branch(inputs: Inputs, branch: Branch, heads: Tensor, weights: Tensor, queries: Tensor) -> float:
    """`heads` and `weights` are the branch's part of the inputs, and `queries` is what the op returned for it."""
    projections = heads.split(inputs.scenario.get_head_counts(branch), 1)
    q, k = projections[:2]
    q_weight, k_weight = weights
    cache = inputs.get_cache_bytes(branch).movedim(-2, 1)
    is_valid = (inputs.slots >= 0) & (inputs.slots < len(cache) * PAGE)
    valid_slots = inputs.slots[is_valid].long()
    written = cache[valid_slots // PAGE, valid_slots % PAGE]
    if branch is Branch.INDEX:
        written = written[:, None]  # the index cache has no head axis

    expected_k = _compute_oracle(inputs, k, k_weight)[is_valid]
    k_tolerance_used = _compare_quantized(written[..., :HEAD_DIM].view(FP8), expected_k, f"{branch} K")
    if branch is Branch.MAIN:
        expected_v = _quantize(projections[2][is_valid]).view(torch.uint8)
        require(torch.equal(written[..., HEAD_DIM:], expected_v), "V is not exact")
    changed_count = sum(int((chunk != FP8_NAN_BYTE).sum()) for chunk in inputs.pools[branch].split(SCAN_CHUNK_PAGES))
    stray_count = changed_count - written.numel()
    require(stray_count == 0, f"{stray_count} bytes outside the {branch} slots changed")
    q_tolerance_used = _compare_quantized(queries, _compute_oracle(inputs, q, q_weight), f"{branch} Q")
    return max(k_tolerance_used, q_tolerance_used)


def _check_against_oracle(op: Op, scenario: Scenario) -> float:
    inputs = _make_inputs(scenario)
    head_counts = scenario.branch_head_counts
    branch_heads = inputs.rows.double().unflatten(1, (sum(head_counts), HEAD_DIM)).split(head_counts, 1)
    branch_weights = inputs.weights.split(2)
    branch_queries = inputs.run_op(op)
    branches = zip(scenario.branches, branch_heads, branch_weights, branch_queries, strict=True)
    return max(_check_branch(inputs, branch, heads, weights, queries) for branch, heads, weights, queries in branches)


def _check_graph_replay(op: GuardedOp, scenario: Scenario) -> None:
    captured = _make_inputs(scenario)
    eager = _make_inputs(scenario)
    replay_graph, replayed_queries = capture_graph(op, captured.run_op)
    captured.rows.copy_(eager.rows)
    captured.weights.copy_(eager.weights)
    captured.positions.copy_(eager.positions)
    captured.slots.copy_(eager.slots)
    for pool in captured.pools.values():
        pool.fill_(FP8_NAN_BYTE)
    replay_graph()
    replayed_outputs = [*replayed_queries, *captured.pools.values()]
    eager_outputs = [*eager.run_op(op), *eager.pools.values()]
    for actual, expected in zip(replayed_outputs, eager_outputs, strict=True):
        is_identical = torch.equal(actual.view(torch.uint8), expected.view(torch.uint8))
        require(is_identical, "a graph replay differs from an eager call")


def generate_cases(op_name: str) -> Iterator[Case]:
    base = Scenario(op_name, token_count=16)
    scenarios = {
        "no_token": replace(base, token_count=0),
        "one_token": replace(base, token_count=1, kv_heads=1, first_position=0),
        "upstream_constants": replace(base, eps=1e-5, theta=1e4, kv_heads=4),
        "two_pages": replace(base, token_count=129, heads=2, kv_heads=1),
        "all_heads": replace(base, token_count=3, heads=64, kv_heads=4),
        "saturation": replace(base, input_scale=300),
        "near_eps": replace(base, input_scale=1e-3),
    }
    if base.takes_rope_table:  # correct kernels that compute their own angles disagree at such large positions
        scenarios["far_positions"] = replace(base, first_position=131_000)
    for label, scenario in scenarios.items():
        yield Case(op_name, label, _check_against_oracle, {"scenario": scenario})
    large_offsets = replace(base, kv_heads=1, first_page=2**16)
    yield Case(op_name, "offsets_past_int32", _check_against_oracle, {"scenario": large_offsets}, GpuRequirement.LARGE)
    yield Case(op_name, "graph_replay", _check_graph_replay, {"scenario": base}, GpuRequirement.CUDA_GRAPH)
