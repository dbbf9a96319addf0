"""Rewrites the table of docs/kernels.md from benchmarks/hopper.json:  python benchmarks/kernel_table.py"""

import argparse
import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any

RESULT_PATH = Path(__file__).with_name("hopper.json")
PAGE_PATH = Path(__file__).parents[1] / "docs" / "kernels.md"
GENERATED_SECTION = re.compile(r"(<!-- begin generated table -->\n).*(<!-- end generated table -->)", re.DOTALL)
TUNED_SHAPE_COUNT = 5  # the result starts with this many decode shapes, and then as many prefill shapes

Row = dict[str, Any]


def format_time(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:.1f}"


def compute_speedup(row: Row) -> float:
    return float(row["best_peer_us"] / row["ours_us"])


def format_row(row: Row) -> str:
    vllm_times = [time for peer, time in row["peers_us"].items() if peer.startswith("vllm")]  # two in prefill
    times = (row["ours_us"], min(vllm_times, default=None), row["peers_us"].get("flashinfer"), row["floor_us"])
    return f"| `{row['shape']}` | {' | '.join(map(format_time, times))} | {compute_speedup(row):.2f} |"


def render_section(rows: list[Row]) -> str:
    chains = [row for row in rows if row["op"] == "chain"]
    speedups = [compute_speedup(row) for row in chains]
    decode_mean = statistics.geometric_mean(speedups[:TUNED_SHAPE_COUNT])
    prefill_mean = statistics.geometric_mean(speedups[TUNED_SHAPE_COUNT : 2 * TUNED_SHAPE_COUNT])
    stride_cost = max(row["strided_us"] / row["compact_us"] - 1 for row in rows if row.get("strided_us"))
    lines = [
        "| shape | m3kernels | vLLM | FlashInfer | floor | speedup over the best peer |",
        "|---|---|---|---|---|---|",
        *map(format_row, chains),
        "",
        f"The geometric mean of the speedup is {decode_mean:.2f} over the first five shapes, which decode, and "
        f"{prefill_mean:.2f} over the next five.",
        f"Head-major indexes cost at most {stride_cost:.1%} more than compact ones.",
        "",
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit with 1 if the page is out of date")
    page = PAGE_PATH.read_text()
    section = render_section(json.loads(RESULT_PATH.read_text())["rows"])
    new_page, section_count = GENERATED_SECTION.subn(lambda match: match[1] + section + match[2], page)
    if parser.parse_args().check:
        sys.exit(section_count != 1 or new_page != page)
    PAGE_PATH.write_text(new_page)


if __name__ == "__main__":
    main()
