"""Measures the horizontal FP8 producer. Its only peer is vLLM's CUDA kernel."""

import functools
import operator
from typing import Any

import torch

from ..batch import HEAD_DIM, PAGE, ceil_div
from ..implementations import Implementation
from ..producers import FP8, rope_table
from .rows import make_result_row, require_agreement
from .shape import Shape
from .timing import measure_bytes_per_us, measure_median_us
from .workload import MIN_WORKING_SET_BYTES, sample_normal

EPS = 1e-6
THETA = 5e6
MAX_COPIES = 32


def _make_inputs(shape: Shape) -> list[tuple[Any, ...]]:
    """Returns one argument tuple for each call. The calls have distinct input rows and disjoint cache slots."""
    torch.manual_seed(0)
    token_count = sum(shape.q_lens)
    row_width = (shape.heads + 3 * shape.kv_heads + 1) * HEAD_DIM
    copy_count = 1
    if torch.cuda.is_available():
        copy_count = min(ceil_div(MIN_WORKING_SET_BYTES, 2 * token_count * row_width), MAX_COPIES)
    page_count = ceil_div(copy_count * token_count, PAGE)
    cache = sample_normal(page_count, shape.kv_heads, PAGE, 2 * HEAD_DIM, dtype=FP8)
    index_cache = sample_normal(page_count, PAGE, HEAD_DIM, dtype=FP8)
    weights = sample_normal(4, HEAD_DIM)
    positions = torch.arange(token_count)
    rope_cache = rope_table(positions, THETA)
    inputs = []
    for copy_index in range(copy_count):
        rows = sample_normal(token_count, row_width)
        slots = positions + copy_index * token_count
        inputs.append((rows, weights, positions, slots, cache, index_cache, EPS, rope_cache))
    return inputs


def measure_producer(shape: Shape, ops: Implementation, vllm: Any) -> dict[str, Any]:
    inputs = _make_inputs(shape)
    impl_calls = [functools.partial(ops["fp8_horizontal"], *arguments) for arguments in inputs]
    peer_times = {}
    if vllm:
        peer_calls = [vllm.prepare_horizontal(*arguments) for arguments in inputs]
        peer_q = peer_calls[0]()[0]
        impl_q = impl_calls[0]()[0]
        require_agreement(peer_q, impl_q, shape, "vllm")
        peer_times["vllm"] = measure_median_us(operator.call, peer_calls)
    transferred_bytes = inputs[0][0].nbytes * 3 / 2  # each element is read as BF16 and written as FP8
    impl_us = measure_median_us(operator.call, impl_calls)
    floor_us = transferred_bytes / measure_bytes_per_us()
    return make_result_row("producer", shape, impl_us, floor_us, peer_times)
