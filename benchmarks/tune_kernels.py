"""Times variants of the kernels' launch configs, and profiles each:  python benchmarks/tune_kernels.py SWEEP.json

The file holds a list of {"shapes": [...], "variants": [...]}. A variant maps settings in `m3kernels.triton_ops` to
values, as in {"decode.CONFIG.num_warps": 8, "score.DECODE_CONFIGS.1.num_stages": 4}. {} selects the default configs.
"""

import argparse
import contextlib
import dataclasses
import importlib
import itertools
import json
import multiprocessing
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from m3kernels import implementations
from m3kernels.batch import Batch
from m3kernels.bench import contenders
from m3kernels.bench.rows import require_agreement
from m3kernels.bench.shape import Shape
from m3kernels.bench.timing import measure_median_us
from m3kernels.bench.workload import Workload

Variant = dict[str, Any]
PROFILED_REPLAYS = 3


def replace_setting(setting: Any, path: list[str], value: Any) -> Any:
    """A copy of `setting`, in which the dataclass field or dictionary item at `path` is `value`."""
    if not path:
        return value
    name, *remaining_path = path
    if isinstance(setting, dict):
        return setting | {int(name): replace_setting(setting[int(name)], remaining_path, value)}
    return dataclasses.replace(setting, **{name: replace_setting(getattr(setting, name), remaining_path, value)})


@contextlib.contextmanager
def apply_variant(variant: Variant) -> Iterator[None]:
    with contextlib.ExitStack() as exit_stack:
        for key, value in variant.items():
            module_name, name, *path = key.split(".")
            module = importlib.import_module(f"m3kernels.triton_ops.{module_name}")
            exit_stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, replace_setting(getattr(module, name), path, value))
        importlib.import_module("m3kernels.triton_ops.launch").plan_cache.clear()
        yield


def make_chain(shape_text: str) -> tuple[Workload, Callable[[Batch], None]]:
    shape = Shape.parse(shape_text)
    with implementations.default_device() as device:
        workload = Workload(shape)
    contender = contenders.make_contender(implementations.load("triton", device), shape)
    return workload, contender.build_stages(workload, workload.blocks)["chain"]


def compile_variant(shape_text: str, variant: Variant) -> None:
    """Populates Triton's on-disk compilation cache."""
    workload, chain = make_chain(shape_text)
    with apply_variant(variant):
        chain(workload.batches[0])


def profile_chain(chain: Callable[[Batch], None], batches: list[Batch]) -> dict[str, float]:
    """For each kernel, the median microseconds from the previous kernel's end to its own."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for batch in batches:
            chain(batch)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(PROFILED_REPLAYS):
            graph.replay()
        torch.cuda.synchronize()
    kernel_end_times = sorted(
        (event.time_range.end, event.name) for event in profiler.events() if event.name.endswith("_kernel")
    )
    intervals = defaultdict(list)
    for (previous_end, _), (end, name) in itertools.pairwise(kernel_end_times):
        intervals[name.removesuffix("_kernel")].append(end - previous_end)
    return {name: round(statistics.median(times), 1) for name, times in intervals.items()}


def time_variants(shape_text: str, variants: list[Variant]) -> None:
    workload, chain = make_chain(shape_text)
    expected = None
    for variant in variants:
        with apply_variant(variant):
            workload.out.fill_(torch.nan)
            result = {"shape": shape_text, "variant": variant, "chain_us": measure_median_us(chain, workload.batches)}
            if expected is None:
                expected = workload.out.clone()
            require_agreement(workload.out, expected, workload.shape, json.dumps(variant))
            profile = profile_chain(chain, workload.batches) if torch.cuda.is_available() else None
        print(json.dumps(result | {"kernels_us": profile}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    sweeps = json.loads(parser.parse_args().sweep.read_text())
    implementations.interpret_without_gpu()
    if torch.cuda.is_available():
        jobs = [job for sweep in sweeps for job in itertools.product(sweep["shapes"], sweep["variants"])]
        with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as pool:
            list(pool.map(compile_variant, *zip(*jobs, strict=True)))
    for sweep in sweeps:
        for shape_text in sweep["shapes"]:
            time_variants(shape_text, sweep["variants"])


if __name__ == "__main__":
    main()
