"""Timers, and the floor: the roofline lower bound on a stage's time."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

from ..batch import HEAD_DIM, PAGE
from .workload import Workload

GRAPH_SAMPLE_COUNT = 21
ROUND_COUNT = 9
HOST_SAMPLE_COUNT = 5
SPARSE_LAYERS = 57


def measure_median_us[T](call: Callable[[T], object], inputs: Sequence[T]) -> float:
    """The median microseconds per call, from replays of one CUDA graph that calls `call` on each of `inputs`."""
    start_time = time.perf_counter()
    for item in inputs:
        call(item)
    if not torch.cuda.is_available():
        return round((time.perf_counter() - start_time) * 1e6 / len(inputs), 2)
    graph = torch.cuda.CUDAGraph()
    samples = []
    with torch.cuda.graph(graph):
        for item in inputs:
            call(item)
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    for _ in range(GRAPH_SAMPLE_COUNT):
        graph.replay()  # keeps the GPU busy, which hides the timed replay's launch
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) * 1000 / len(inputs))
    return round(float(statistics.median(samples)), 2)


def measure_host_us[T](call: Callable[[T], object], argument: T) -> float:
    """Microseconds that the host takes to issue an eager call, once for each sparse layer of a step."""
    sample_count = HOST_SAMPLE_COUNT if torch.cuda.is_available() else 1
    layer_count = SPARSE_LAYERS if torch.cuda.is_available() else 1
    samples = []
    for _ in range(sample_count):
        start = time.perf_counter()
        for _ in range(layer_count):
            call(argument)
        samples.append((time.perf_counter() - start) * 1e6 / layer_count)
        if torch.cuda.is_available():
            torch.cuda.synchronize()  # a full launch queue would block the host
    return round(statistics.median(samples), 2)


def measure_interleaved_us[T](calls: Sequence[Callable[[T], object]], inputs: Sequence[T]) -> list[float]:
    """The median microseconds of each of `calls`, measured in alternation to resolve small differences.

    A GPU's clock frequency drifts, and two graphs of the same call can differ by several percent.
    """
    round_count = ROUND_COUNT if torch.cuda.is_available() else 1
    rounds = [[measure_median_us(call, inputs) for call in calls] for _ in range(round_count)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


@functools.cache
def measure_bytes_per_us() -> float:
    """The memory bandwidth: the higher of a read-only kernel's and a read-write kernel's."""
    source = torch.randn(1 << (29 if torch.cuda.is_available() else 20))
    read_bandwidth = source.nbytes / measure_median_us(torch.sum, [source])
    read_write_bandwidth = 2 * source.nbytes / measure_median_us(torch.neg_, [source])
    return max(read_bandwidth, read_write_bandwidth)


@functools.cache
def measure_flops_per_us(dtype: torch.dtype) -> float:
    size = 8192 if torch.cuda.is_available() else 256
    matrix = torch.randn(size, size).to(dtype)
    unit_scale = torch.ones(())

    def multiply_by_transpose(x: torch.Tensor) -> torch.Tensor:
        if dtype == torch.bfloat16:
            return x @ x.T
        return torch._scaled_mm(x, x.T, unit_scale, unit_scale, out_dtype=torch.bfloat16, use_fast_accum=True)

    return 2 * size**3 / measure_median_us(multiply_by_transpose, [matrix])


def compute_floors_us(workload: Workload) -> dict[str, float]:
    """For each stage, the larger of its memory-bound and compute-bound times. `workload.blocks` must be filled."""
    shape = workload.shape
    element_size = shape.dtype.itemsize
    key_count = sum(shape.lengths)
    visible_pair_count = sum(
        q_len * (length - (q_len - 1) / 2) for q_len, length in zip(shape.q_lens, shape.lengths, strict=True)
    )
    index_flops = 2 * visible_pair_count * shape.kv_heads * HEAD_DIM
    block_lists = [block_ids for request in workload.blocks.split(shape.q_lens) for block_ids in request.unbind(1)]
    page_count = sum(len(block_ids[block_ids >= 0].unique()) for block_ids in block_lists)
    attention_bytes = page_count * PAGE * 2 * HEAD_DIM * element_size + 2 * workload.q.nbytes
    attention_flops = 4 * int((workload.blocks >= 0).sum()) * (shape.heads // shape.kv_heads) * PAGE * HEAD_DIM
    index_bytes = key_count * HEAD_DIM * shape.index_dtype.itemsize
    index_us = max(index_bytes / measure_bytes_per_us(), index_flops / measure_flops_per_us(shape.index_dtype))
    attention_us = max(attention_bytes / measure_bytes_per_us(), attention_flops / measure_flops_per_us(torch.bfloat16))
    return {"chain": index_us + attention_us, "index": index_us, "attention": attention_us}
