"""The contract of `dense_attention`: TensorRT-LLM's Qwen2 case, and a matrix of other head shapes and formats."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import torch
from torch import Tensor

from ..registry import Op
from .attention import compare_rows
from .case import Case, GpuRequirement
from .graphs import capture_graph
from .inputs import Step, copy_metadata, make_cache, make_step, read_cache, sample_normal
from .snapshots import GuardedOp

PARTIAL_PAGE_KEYS = 17  # the longest request of each case ends this many keys into a page
MAX_LENGTH = 1024 + PARTIAL_PAGE_KEYS
SHORT_MAX_LENGTH = 128 + PARTIAL_PAGE_KEYS  # for Triton's interpreter
ORACLE_TILE_TOKENS = 128
PRECISIONS = {  # the dtypes of the queries and of the cache
    "bf16": (torch.bfloat16, torch.bfloat16),
    "fp8": (torch.bfloat16, torch.float8_e4m3fn),
    "fp16": (torch.float16, torch.float16),
}


class Phase(StrEnum):
    """TensorRT-LLM's names for prefill, decode, and a batch that has both."""

    CONTEXT = "ctx"
    GENERATION = "gen"
    MIXED = "mix"


class CacheLayout(StrEnum):
    HEAD_MAJOR = "HND"
    TOKEN_MAJOR = "NHD"


@dataclass(frozen=True, kw_only=True)
class Model:
    heads: int
    kv_heads: int
    head_dim: int
    window: int | None = None


QWEN2 = "qwen2_0_5b_gqa_hd64"
MODELS = {
    QWEN2: Model(heads=14, kv_heads=2, head_dim=64),
    "gqa_hd128": Model(heads=32, kv_heads=8, head_dim=128),
    "mha_hd128": Model(heads=32, kv_heads=32, head_dim=128),
    "mqa_hd256": Model(heads=4, kv_heads=1, head_dim=256),
    "mha_hd96_window128": Model(heads=4, kv_heads=4, head_dim=96, window=128),
    "gqa_hd64_window128": Model(heads=64, kv_heads=8, head_dim=64, window=128),
    "gqa_hd128_128_heads": Model(heads=128, kv_heads=8, head_dim=128),
    "gqa_hd256_window4096": Model(heads=8, kv_heads=4, head_dim=256, window=4096),
    "gqa_hd512": Model(heads=8, kv_heads=2, head_dim=512),
}
FULL_MATRIX_MODELS = ("gqa_hd128", "mha_hd128", "mqa_hd256")  # these also run in fp16, NHD, and with pages of 64


@dataclass(frozen=True)
class Scenario:
    model_name: str
    phase: Phase
    precision: str = "bf16"
    layout: CacheLayout = CacheLayout.HEAD_MAJOR
    page_size: int = 32
    max_length: int = MAX_LENGTH

    @property
    def model(self) -> Model:
        return MODELS[self.model_name]

    @property
    def label(self) -> str:
        return f"{self.model_name}-{self.phase}-{self.precision}-{self.layout}-p{self.page_size}"


class Tensors(NamedTuple):
    q: Tensor
    keys: Tensor
    values: Tensor


def _list_decode_lengths(scenario: Scenario) -> list[int]:
    return [scenario.max_length + 1, 74, 42]


def _make_scenario_step(scenario: Scenario) -> Step:
    max_length = scenario.max_length
    match scenario.phase:
        case Phase.GENERATION:
            return make_step(_list_decode_lengths(scenario), q_lens=1, page_size=scenario.page_size)
        case Phase.CONTEXT:
            lengths = [max_length, 73, 41]
            return make_step(lengths, q_lens=lengths, page_size=scenario.page_size)
        case Phase.MIXED:
            lengths = [max_length, max_length + 1, 74]
            return make_step(lengths, q_lens=[max_length, 1, 1], page_size=scenario.page_size)


def _make_scenario_cache(scenario: Scenario, step: Step, dtype: torch.dtype) -> Tensor:
    cache = make_cache(step, (scenario.model.kv_heads, scenario.page_size, scenario.model.head_dim), dtype)
    if scenario.layout is CacheLayout.TOKEN_MAJOR:
        return cache.transpose(1, 2).contiguous().transpose(1, 2)
    return cache


def _make_tensors(scenario: Scenario, step: Step) -> Tensors:
    q_dtype, cache_dtype = PRECISIONS[scenario.precision]
    keys = _make_scenario_cache(scenario, step, cache_dtype)
    values = _make_scenario_cache(scenario, step, cache_dtype)
    q = sample_normal(step.token_count, scenario.model.heads, scenario.model.head_dim, dtype=q_dtype)
    return Tensors(q, keys, values)


def _run_op(op: Op, model: Model, step: Step, tensors: Tensors) -> Tensor:
    out = torch.full_like(tensors.q, torch.nan)
    op(tensors.q, tensors.keys, tensors.values, step.batch, out, model.head_dim**-0.5, window=model.window)
    return out


def _compute_oracle(model: Model, step: Step, tensors: Tensors) -> Tensor:
    grouped_q = tensors.q.double().unflatten(1, (model.kv_heads, -1))  # [tokens, kv_heads, group, dim]
    positions = torch.tensor(step.positions)
    expected = torch.zeros_like(grouped_q)
    for request_index, length in enumerate(step.lengths):
        keys = read_cache(step, tensors.keys, request_index)
        values = read_cache(step, tensors.values, request_index)
        for tokens in step.get_token_indices(request_index).split(ORACLE_TILE_TOKENS):
            distances = positions[tokens, None, None, None] - torch.arange(length)
            is_masked = (distances < 0) | (distances >= (model.window or length))
            logits = torch.einsum("thgd,khd->thgk", grouped_q[tokens], keys) * model.head_dim**-0.5
            probabilities = logits.masked_fill(is_masked, -torch.inf).softmax(-1)
            expected[tokens] = torch.einsum("thgk,khd->thgd", probabilities, values)
    return expected.flatten(1, 2)


def _check_against_oracle(op: Op, scenario: Scenario) -> float:
    step = _make_scenario_step(scenario)
    tensors = _make_tensors(scenario, step)
    out = _run_op(op, scenario.model, step, tensors)
    return compare_rows(out, _compute_oracle(scenario.model, step, tensors))


def _check_graph_replay(op: GuardedOp, scenario: Scenario) -> float:
    """Replays a decode step with new tensors, and with its requests in reverse order."""
    lengths = _list_decode_lengths(scenario)
    capture_step = make_step(lengths, q_lens=1, page_size=scenario.page_size)
    replay_step = make_step(lengths[::-1], q_lens=1, page_size=scenario.page_size)
    captured = _make_tensors(scenario, capture_step)
    replayed = _make_tensors(scenario, replay_step)
    replay_graph, out = capture_graph(op, lambda function: _run_op(function, scenario.model, capture_step, captured))
    copy_metadata(capture_step, replay_step)
    for target, source in zip(captured, replayed, strict=True):
        target.copy_(source)
    replay_graph()
    return compare_rows(out, _compute_oracle(scenario.model, replay_step, replayed))


def _generate_matrix() -> Iterator[Scenario]:
    for model_name, model in MODELS.items():
        precisions = ["bf16", "fp8"]
        layouts = [CacheLayout.HEAD_MAJOR]
        page_sizes = [32]
        if model_name in FULL_MATRIX_MODELS:
            precisions.append("fp16")
            page_sizes.append(64)
            if model.kv_heads > 1:  # with one KV head, the two layouts are the same
                layouts.append(CacheLayout.TOKEN_MAJOR)
        max_length = model.window + PARTIAL_PAGE_KEYS if model.window else MAX_LENGTH
        for phase, precision, layout, page_size in itertools.product(Phase, precisions, layouts, page_sizes):
            yield Scenario(model_name, phase, precision, layout, page_size, max_length)


def generate_cases(op_name: str) -> Iterator[Case]:
    upstream_scenario = Scenario(QWEN2, Phase.CONTEXT)  # TensorRT-LLM's own case, which also runs on a CPU
    for scenario in _generate_matrix():
        options = {"scenario": scenario}
        requirement = None if scenario == upstream_scenario else GpuRequirement.LARGE
        yield Case(op_name, scenario.label, _check_against_oracle, options, requirement)
        if scenario.phase is Phase.GENERATION:
            label = f"{scenario.label}-graph_replay"
            yield Case(op_name, label, _check_graph_replay, options, GpuRequirement.CUDA_GRAPH)
    for scenario in (
        Scenario(QWEN2, Phase.GENERATION, "fp8"),
        Scenario(QWEN2, Phase.MIXED, "fp16", CacheLayout.TOKEN_MAJOR, page_size=64),
        Scenario("mqa_hd256", Phase.GENERATION),
        Scenario("mha_hd96_window128", Phase.MIXED),
    ):
        options = {"scenario": replace(scenario, max_length=SHORT_MAX_LENGTH)}
        yield Case(op_name, f"short-{scenario.label}", _check_against_oracle, options)
