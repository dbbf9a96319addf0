"""Benchmarks each shape and writes the result as JSON. `m3gate bench` runs it."""

import argparse
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import torch

from .. import implementations
from . import contenders
from .measure import compile_kernels, measure_shape
from .rows import compute_weighted_mean
from .shape import Shape, read_recorded_shapes
from .timing import measure_bytes_per_us

FORMAT_VERSION = 1
MAX_COMPILE_WORKERS = 15
HOPPER_SHAPES = (
    # Agent traffic on one tensor-parallel rank of eight.
    "8/1,1,4,142000,overlap,wide",
    "8/1,2,4,24000,ragged,overlap,wide",
    "8/1,3,4,250000,ragged,overlap,wide",
    "8/1,8,4,280000,ragged,overlap,wide",
    "8/1,1,4,900000,overlap,wide",
    "8/1,1,875,43000,overlap",
    "8/1,1,1500,150000,overlap",
    "8/1,1,8192,8192,overlap",
    "8/1,1,8192,100000,overlap",
    "8/1,5,875,142000,mixed,overlap",
    # Other lengths, heads and dtypes.
    "8/1,1,134,43000,overlap",
    "16/1,4,8,300000,ragged,overlap,wide",
    "16/1,1,2048,131072,overlap",
    "64/4,3,4,250000,ragged,overlap,wide",
    "64/4,1,875,43000,overlap",
    "8/1,5,4,280000,ragged,overlap,wide,bf16",
    "8/1,1,1500,150000,overlap,bf16",
    "8/1,3,4,250000,ragged,overlap,wide,bf16_index",
    # Tokens that select their blocks independently, and the FP8 producer.
    "16/1,1,1,131072",
    "16/1,32,4,131072",
    "16/1,64,1,8192",
    "16/1,1,2048,131072",
    "16/1,1,8192,65536",
    "16/1,8,1,1,producer",
    "16/1,1,8192,8192,producer",
)
INTERPRETER_SHAPES = ("4/2,2,1,300", "4/1,1,40,300,bf16")


def _get_package_versions() -> dict[str, str]:
    package_names = ("torch", "triton", "vllm", "flashinfer-python")
    return {package.name: package.version for package in metadata.distributions() if package.name in package_names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*")
    parser.add_argument("--recorded", type=Path, help="a JSON Lines file of recorded prefill calls")
    parser.add_argument("--impl", required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    implementations.interpret_without_gpu()
    device = implementations.default_device()
    try:
        default_shape_texts = HOPPER_SHAPES if device.type == "cuda" else INTERPRETER_SHAPES
        shape_texts = args.shapes if args.shapes or args.recorded else default_shape_texts
        shapes = [Shape.parse(text) for text in shape_texts]
        if args.recorded:
            shapes += read_recorded_shapes(args.recorded)
        ops = implementations.load(args.impl, device)
        if not args.shapes and "fp8_horizontal" not in ops:
            shapes = [shape for shape in shapes if not shape.is_producer]
        required_ops = {op for shape in shapes for op in shape.ops}
        if missing_ops := sorted(required_ops - ops.keys()):
            raise ValueError(f"{args.impl} lacks {', '.join(missing_ops)}")
    except (ValueError, OSError) as error:
        args.out.write_text(json.dumps({"refused": str(error)}))
        return
    chain_shapes = [shape for shape in shapes if not shape.is_producer]
    if device.type == "cuda" and len(chain_shapes) > 1:
        worker_count = min(len(os.sched_getaffinity(0)), MAX_COMPILE_WORKERS)
        with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(compile_kernels, [args.impl] * len(chain_shapes), chain_shapes))
    peer_modules, absent_peers = contenders.import_peers()
    rows = []
    for shape in shapes:
        print(f"timing {shape.text}", file=sys.stderr)
        rows += measure_shape(shape, ops, peer_modules)
    with device:
        bytes_per_us = measure_bytes_per_us()
    result = {
        "format_version": FORMAT_VERSION,
        "impl": args.impl,
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "CPU",
        "versions": _get_package_versions(),
        "memory_tb_per_s": round(bytes_per_us / 1e6, 3),
        "absent_peers": absent_peers,
        "rows": rows,
        "weighted_mean": compute_weighted_mean(rows),
    }
    args.out.write_text(json.dumps(result))


if __name__ == "__main__":
    main()
