"""Measures one shape: each contender's times, the floor, and the cost of strided block indexes."""

from typing import Any

import torch

from .. import implementations
from . import contenders, producer
from .rows import make_result_row, require_agreement
from .shape import Shape
from .timing import compute_floors_us, measure_host_us, measure_interleaved_us, measure_median_us
from .workload import Workload


def compile_kernels(impl: str, shape: Shape) -> None:
    """Runs each contender once, to populate the on-disk compilation caches."""
    device = implementations.default_device()
    impl_contender = contenders.make_contender(implementations.load(impl, device), shape)
    with device:
        workload = Workload(shape)
    peer_modules, _ = contenders.import_peers()
    for contender in (impl_contender, *contenders.make_peer_contenders(peer_modules, shape).values()):
        contender.build_stages(workload, workload.blocks)["chain"](workload.batches[0])
    torch.cuda.synchronize()


def measure_shape(
    shape: Shape, ops: implementations.Implementation, peer_modules: dict[str, Any]
) -> list[dict[str, Any]]:
    if shape.is_producer:
        with implementations.default_device():
            return [producer.measure_producer(shape, ops, peer_modules.get("vllm_producer"))]
    impl_contender = contenders.make_contender(ops, shape)
    times: dict[str, dict[str, float]] = {}
    host_times: dict[str, float] = {}
    timed_ops = ("chain", "index", "attention") if shape.weight is None else ("chain",)
    with implementations.default_device():
        workload = Workload(shape)
    expected = None
    for name, contender in {"ours": impl_contender, **contenders.make_peer_contenders(peer_modules, shape)}.items():
        stages = contender.build_stages(workload, workload.blocks)
        times[name] = {op: measure_median_us(stages[op], workload.batches) for op in timed_ops}
        if expected is None:
            expected = workload.out.float()
        require_agreement(workload.out, expected, shape, name)
        if not shape.is_decode:  # a server replays decode from a CUDA graph
            host_times[name] = measure_host_us(stages["chain"], workload.batches[0])
    with implementations.default_device():
        floors = compute_floors_us(workload)
    impl_times = times.pop("ours")
    rows = []
    for op in timed_ops:
        peer_times = {name: stage_times[op] for name, stage_times in times.items()}
        rows.append(make_result_row(op, shape, impl_times[op], floors[op], peer_times))
    if host_times:
        rows[0]["host_us"] = host_times.pop("ours")
        rows[0]["best_peer_host_us"] = min(host_times.values(), default=None)
        rows[0]["peers_host_us"] = host_times
    if shape.kv_heads > 1:
        head_major = workload.blocks.transpose(0, 1).contiguous().transpose(0, 1)
        calls = [impl_contender.build_stages(workload, blocks)["attention"] for blocks in (workload.blocks, head_major)]
        rows[-1]["compact_us"], rows[-1]["strided_us"] = measure_interleaved_us(calls, workload.batches)
    return rows
