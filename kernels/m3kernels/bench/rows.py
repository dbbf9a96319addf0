"""Builds and averages the result rows, and checks that the contenders' outputs agree."""

import statistics
from typing import Any

from torch import Tensor

from .shape import Shape

MAX_RELATIVE_ERROR = 0.05  # the median over rows
AVERAGED_KEYS = ("ours_us", "best_peer_us", "floor_us", "host_us", "best_peer_host_us")


def require_agreement(actual: Tensor, expected: Tensor, shape: Shape, name: str) -> None:
    """Raises `RuntimeError` if the median relative L2 error of the rows of `actual` exceeds MAX_RELATIVE_ERROR."""
    relative_error = ((actual.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)).median()
    if not relative_error <= MAX_RELATIVE_ERROR:
        raise RuntimeError(
            f"{shape.text}: the output of {name} has a median relative error of {relative_error:.3g}, "
            f"which exceeds {MAX_RELATIVE_ERROR}"
        )


def make_result_row(
    op: str, shape: Shape, impl_us: float, floor_us: float, peer_times: dict[str, float]
) -> dict[str, Any]:
    return {
        "op": op,
        "shape": shape.text,
        "ours_us": impl_us,
        "floor_us": round(floor_us, 2),
        "best_peer_us": min(peer_times.values(), default=None),
        "peers_us": peer_times,
        "host_us": None,
        "best_peer_host_us": None,
        "weight": shape.weight,
    }


def compute_weighted_mean(rows: list[dict[str, Any]]) -> dict[str, float | None] | None:
    """Averages the recorded shapes' rows, or returns None if there are none. A key's mean is None if any value is."""
    recorded_rows = [row for row in rows if row["weight"] is not None]
    if not recorded_rows:
        return None
    weights = [row["weight"] for row in recorded_rows]
    means: dict[str, float | None] = {}
    for key in AVERAGED_KEYS:
        times = [row[key] for row in recorded_rows]
        means[key] = None if None in times else round(statistics.fmean(times, weights), 2)
    return means
