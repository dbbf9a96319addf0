"""`m3gate bench`."""

from pathlib import Path
from typing import Any

import click

from m3gate.cli.options import IMPL_OPTION, PYTHON_OPTION
from m3gate.cli.output import JSON_OPTION, PATH, format_table, print_and_exit

SHAPE_FLAGS = "bf16, bf16_index, overlap, wide, ragged, mixed, producer"
HEADER = ("shape", "op", "ours", "best peer", "speed-up", "floor", "vLLM", "host", "peer host", "compact", "strided")


def _format_row(row: dict[str, Any]) -> tuple[Any, ...]:
    speedup = row["best_peer_us"] and f"{row['best_peer_us'] / row['ours_us']:.2f}x"
    return (
        row["shape"],
        row["op"],
        row["ours_us"],
        row["best_peer_us"],
        speedup,
        row["floor_us"],
        row.get("peers_us", {}).get("vllm"),
        row["host_us"],
        row["best_peer_host_us"],
        row.get("compact_us"),
        row.get("strided_us"),
    )


@click.command()
@click.option(
    "--shape", multiple=True, help=f"HEADS/KV_HEADS,BATCH,Q_LEN,CONTEXT, then any of {SHAPE_FLAGS}; repeatable."
)
@click.option(
    "--shapes", "shapes_file", type=PATH, help="Recorded prefill calls: JSON lines of query_lens, prefix_lens, weight."
)
@IMPL_OPTION
@PYTHON_OPTION
@JSON_OPTION
def bench(shape: tuple[str, ...], shapes_file: Path | None, impl: str, python: Path | None, as_json: bool) -> None:
    """Time the kernels beside the peers and the hardware's floor, in microseconds."""
    from m3gate.kernel_runner.bench import run_benchmark
    from m3gate.kernel_runner.torch_python import has_gpu, select_python

    python, env = select_python(python, "vllm" if has_gpu() else impl)
    result = run_benchmark(python, env, impl, shape, shapes_file)
    rows = [_format_row(row) for row in result["rows"]]
    if mean := result["weighted_mean"]:
        rows.append(_format_row(mean | {"shape": "weighted mean", "op": "chain"}))
    lines = [
        f"{impl} on {result['device']}, in microseconds",
        *format_table(HEADER, rows),
        *(f"{peer} did not run: {reason}" for peer, reason in result["absent_peers"].items()),
    ]
    if result["device"] == "CPU":
        lines.append("On a CPU, Triton is interpreted, so these times do not predict those of a GPU.")
    print_and_exit(as_json, result, lines)
