"""Plots the speedups in an `m3gate bench --json` result:  python benchmarks/plot_kernels.py RESULT.json OUT.png"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    result = json.loads(args.result.read_text())
    rows = [row for row in reversed(result["rows"]) if row["op"] == "chain" and row["best_peer_us"]]
    figure = Figure(figsize=(8, 1.3 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    shapes = [row["shape"] for row in rows]
    speedups = [row["best_peer_us"] / row["ours_us"] for row in rows]
    axes.barh(shapes, speedups, color="#2f6fd0", label="ours")
    target_speedups = [max(min(2, row["best_peer_us"] / (1.1 * row["floor_us"])), 1) for row in rows]
    axes.scatter(
        target_speedups, shapes, marker="|", s=150, color="#c62f2f", label="goal: 2x, or within 10% of the floor"
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel(f"speed over the best peer, on an {result['device']}")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(args.out, dpi=90)


if __name__ == "__main__":
    main()
