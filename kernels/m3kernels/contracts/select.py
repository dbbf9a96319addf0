"""The contract of `select_blocks`, whose result must equal that of Python's stable sort."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..batch import INIT_SCORE, LOCAL_SCORE, PAGE, TOPK
from ..registry import Op
from .case import Case, GpuRequirement, require
from .graphs import capture_graph
from .inputs import (
    STRIDED_LAYOUTS,
    IndexLayout,
    Step,
    convert_layout,
    copy_metadata,
    make_step,
    sample_choice,
    sample_lengths,
)
from .snapshots import GuardedOp

KV_HEADS = 2
MIXED_LENGTHS = [block_count * PAGE for block_count in (0, 1, 8, 16, 17, 33, 65, 129)]
UNWRITTEN = -7  # a sentinel that is neither a block id nor padding
SPECIAL_VALUES = [math.nan, math.inf, -math.inf, 0.0, -0.0, 3e38, -3e38, 1.0]
SCORE_DISTRIBUTIONS: dict[str, Callable[[tuple[int, ...]], Tensor]] = {
    "normal": torch.randn,
    "all_equal": torch.ones,
    "ties": lambda shape: torch.randint(-2, 3, shape).float(),
    "special_values": lambda shape: torch.tensor(SPECIAL_VALUES)[torch.randint(len(SPECIAL_VALUES), shape)],
    "mostly_nan": lambda shape: torch.randn(shape).masked_fill(torch.rand(shape) < 0.9, torch.nan),
    "rising": lambda shape: torch.randn(shape) + torch.arange(shape[2]),
    "periodic": lambda shape: torch.randn(shape) + 9 * (torch.arange(shape[2]) % 32 < 12),
}


@dataclass(frozen=True)
class Scenario:
    lengths: Sequence[int]
    q_lens: int | Sequence[int] = 1
    distribution: str = "normal"
    init_blocks: int = 0
    local_blocks: int = 1
    layout: IndexLayout = IndexLayout.TOKEN_MAJOR  # of `out`
    transposed_scores: bool = False
    topk: int = TOPK


def _compute_oracle(scores: list[float], init_blocks: int, local_blocks: int, topk: int) -> list[int]:
    """The selection for one token and head, from the `scores` of its visible blocks."""

    def get_sort_key(block_id: int) -> tuple[bool, float]:
        if block_id >= len(scores) - local_blocks:
            score = LOCAL_SCORE
        elif block_id < init_blocks:
            score = INIT_SCORE
        else:
            score = scores[block_id]
        return (True, 0.0) if math.isnan(score) else (False, -score)

    ranking = sorted(range(len(scores)), key=get_sort_key)
    selected = sorted(ranking[:topk])
    return selected + [-1] * (topk - len(selected))


def _compare_selection(out: Tensor, scores: Tensor, step: Step, init_blocks: int, local_blocks: int) -> None:
    tokens = zip(out.tolist(), scores.transpose(0, 1).tolist(), step.visible_block_counts.tolist(), strict=True)
    for token, (token_blocks, token_scores, block_count) in enumerate(tokens):
        for head, (actual, head_scores) in enumerate(zip(token_blocks, token_scores, strict=True)):
            expected = _compute_oracle(head_scores[:block_count], init_blocks, local_blocks, topk=out.shape[2])
            require(actual == expected, f"token {token}, head {head}: selected {actual}, expected {expected}")


def _make_scores(distribution: str, step: Step) -> Tensor:
    """Undefined columns hold +inf, so an op that reads them selects them."""
    scores = SCORE_DISTRIBUTIONS[distribution]((KV_HEADS, step.token_count, step.batch.score_width))
    return scores.masked_fill(torch.arange(scores.shape[2]) >= step.visible_block_counts[:, None], torch.inf)


def _check_against_oracle(op: Op, scenario: Scenario) -> None:
    step = make_step(scenario.lengths, scenario.q_lens)
    scores = _make_scores(scenario.distribution, step)
    if scenario.transposed_scores:
        scores = scores.mT.contiguous().mT
    out = torch.full((step.token_count, KV_HEADS, scenario.topk), UNWRITTEN, dtype=torch.int32)
    out = convert_layout(out, scenario.layout)
    storage = torch.empty(0, dtype=torch.int32).set_(out.untyped_storage())
    gap_count = int((storage == 0).sum())
    op(scores, step.batch, out, scenario.init_blocks, scenario.local_blocks)
    _compare_selection(out, scores, step, scenario.init_blocks, scenario.local_blocks)
    out.fill_(UNWRITTEN)
    require(int((storage == 0).sum()) == gap_count, "the op wrote outside the view `out`")


def _check_random_scenarios(op: Op) -> None:
    for distribution in SCORE_DISTRIBUTIONS:
        init_blocks = sample_choice((0, 1, 5))
        local_blocks = sample_choice((0, 1, 3))
        lengths, q_lens = sample_lengths(max_length=sample_choice((100, 1000)) * PAGE, max_q_len=1)
        _check_against_oracle(op, Scenario(lengths, q_lens, distribution, init_blocks, local_blocks))


def _check_graph_replay(op: GuardedOp) -> None:
    init_blocks = 0
    local_blocks = 1
    capture_step = make_step([9000, 700], q_lens=1)
    replay_step = make_step([0, 9000], q_lens=1)
    scores = _make_scores("normal", capture_step)
    out = torch.empty(capture_step.token_count, KV_HEADS, TOPK, dtype=torch.int32)
    replay_graph, _ = capture_graph(
        op, lambda function: function(scores, capture_step.batch, out, init_blocks, local_blocks)
    )
    copy_metadata(capture_step, replay_step)
    scores.copy_(_make_scores("normal", replay_step))
    replay_graph()
    _compare_selection(out, scores, replay_step, init_blocks, local_blocks)


def _generate_scenarios() -> Iterator[tuple[str, Scenario]]:
    for block_count in (1, 16, 17, 128, 129, 1024, 1537, 8192):
        length = block_count * PAGE
        yield f"{block_count}_blocks", Scenario([length, length // 2 + 1, 0])
    for distribution in SCORE_DISTRIBUTIONS:
        yield distribution, Scenario(MIXED_LENGTHS, distribution=distribution)
        ragged = Scenario([4100, 2, 2052], q_lens=[9, 2, 8], distribution=distribution, transposed_scores=True)
        yield f"{distribution}-ragged_transposed", ragged
    for init_blocks, local_blocks in ((0, 0), (2, 3), (16, 1), (20, 0), (0, 20)):
        scenario = Scenario(MIXED_LENGTHS, init_blocks=init_blocks, local_blocks=local_blocks)
        yield f"init{init_blocks}-local{local_blocks}", scenario
    for layout in STRIDED_LAYOUTS:
        yield layout.value, Scenario([4097, 300], q_lens=3, layout=layout)


def generate_cases(op_name: str) -> Iterator[Case]:
    for label, scenario in _generate_scenarios():
        yield Case(op_name, label, _check_against_oracle, {"scenario": scenario})
    yield Case(op_name, "drawn", _check_random_scenarios)
    yield Case(op_name, "top4", _check_against_oracle, {"scenario": Scenario(MIXED_LENGTHS, topk=4)})
    long_prefill = Scenario([131100, 3000], q_lens=[300, 1100], transposed_scores=True)
    yield Case(op_name, "long_prefill", _check_against_oracle, {"scenario": long_prefill}, GpuRequirement.LARGE)
    yield Case(op_name, "graph_replay", _check_graph_replay, gpu_requirement=GpuRequirement.CUDA_GRAPH)
