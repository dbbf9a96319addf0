"""Draws the HTML report's plots as inline SVG. Equal input gives equal bytes, and text remains text."""

import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from m3gate.checks.judgement import Comparison, RunRow

# These colours are legible on both the light and the dark theme.
GREY = "#777777"
BLUE = "#2f6fd0"
RED = "#c62f2f"
ARM_STYLES: dict[str, dict[str, Any]] = {
    "baseline": {"color": GREY, "linestyle": "--"},
    "candidate": {"color": BLUE, "linestyle": "-"},
}
RC_PARAMS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],  # matplotlib bundles it, so the layout is independent of installed fonts
    "text.parse_math": False,
    "text.color": GREY,
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
}
# The margins are fixed, because a layout engine would draw each figure twice.
WIDTH_INCHES = 4.8
TOP_MARGIN_INCHES = 0.1
RIGHT_MARGIN_INCHES = 0.25
BOTTOM_MARGIN_INCHES = 0.55
RATIO_AXIS_LIMITS = (1.1, 1.25, 1.5, 2, 4, 10, 100)
# Group ids would repeat across the plots of a page, and a link to a finding must not open a new tab.
UNNEEDED_ATTRIBUTES = re.compile(r'(?<=<g) id="[^"]*"| target="_blank"')


def _render_svg(name: str, draw: Callable[[Axes], None], axes_height: float, left_margin: float = 0.7) -> Markup:
    """Sizes are in inches. `name` must be unique in the page, since it determines the ids of the SVG's elements."""
    height = BOTTOM_MARGIN_INCHES + axes_height + TOP_MARGIN_INCHES
    axes_width = WIDTH_INCHES - left_margin - RIGHT_MARGIN_INCHES
    left = left_margin / WIDTH_INCHES
    bottom = BOTTOM_MARGIN_INCHES / height
    stream = io.StringIO()
    # The defaults override the user's matplotlibrc.
    defaults: dict[Any, Any] = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context({**defaults, **RC_PARAMS, "svg.hashsalt": name}):
        figure = Figure(figsize=(WIDTH_INCHES, height))
        draw(figure.add_axes((left, bottom, axes_width / WIDTH_INCHES, axes_height / height)))
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(stream, format="svg", transparent=True, metadata=no_metadata)
    document = stream.getvalue()
    return Markup(UNNEEDED_ATTRIBUTES.sub("", document[document.index("<svg") :]))


def _get_margin_ratio(comparison: Comparison) -> float | None:
    if comparison.margin is None:
        return None
    return 1 - comparison.margin if comparison.higher_is_better else 1 + comparison.margin


def _compute_ratio_ticks(comparisons: Sequence[Comparison]) -> list[float]:
    """Returns ticks that are symmetric about 1 on a log scale, and that span each interval and margin."""
    max_factor = 1.0
    for comparison in comparisons:
        for ratio in (comparison.ratio, comparison.low, comparison.high, _get_margin_ratio(comparison)):
            if ratio:
                max_factor = max(max_factor, ratio, 1 / ratio)
    limit = next((limit for limit in RATIO_AXIS_LIMITS if limit > max_factor), max_factor)
    return [limit**exponent for exponent in (-1, -0.5, 0, 0.5, 1)]


def plot_ratios(profile: str, comparisons: Sequence[Comparison]) -> Markup:
    """Returns a forest plot: each metric's ratio, with its confidence interval and its margin."""

    def draw(axes: Axes) -> None:
        axes.axvline(1, color=GREY, linewidth=0.8)
        for row, comparison in enumerate(comparisons):
            if comparison.low and comparison.high:
                axes.plot([comparison.low, comparison.high], [row, row], color=BLUE)
            axes.plot([comparison.ratio], [row], color=BLUE, marker="o", markersize=5, clip_on=False)
            if margin_ratio := _get_margin_ratio(comparison):
                axes.plot([margin_ratio, margin_ratio], [row - 0.35, row + 0.35], color=RED)
        ticks = _compute_ratio_ticks(comparisons)
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        axes.set_xlim(ticks[0], ticks[-1])
        axes.set_xlabel("Candidate / baseline (log scale)")
        axes.set_yticks(range(len(comparisons)), [comparison.metric for comparison in comparisons])
        axes.set_ylim(len(comparisons) - 0.5, -0.5)

    return _render_svg(f"ratios/{profile}", draw, axes_height=0.3 * len(comparisons), left_margin=1.75)


def plot_latency_cdf(profile: str, runs: Sequence[RunRow], metric: str) -> Markup | None:
    """Returns each run's cumulative distribution of `metric`, or None if no run measured it."""
    measured_runs = [run for run in runs if metric in run.latency_quantiles]
    if not measured_runs:
        return None

    def draw(axes: Axes) -> None:
        for run in measured_runs:
            quantiles_ms = run.latency_quantiles[metric]
            axes.plot(quantiles_ms, np.linspace(0, 100, len(quantiles_ms)), **ARM_STYLES[run.arm])
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.set_xlabel(f"{metric.upper()} (ms)")
        axes.set_yticks([0, 25, 50, 75, 100])
        axes.set_ylim(0, 102)
        axes.set_ylabel("Requests (%)")

    return _render_svg(f"cdf/{profile}/{metric}", draw, axes_height=1.6)


def plot_timeline(pair: str, runs: Sequence[RunRow]) -> Markup:
    """Returns the requests in flight during each of a pair's `runs`, with a link at the time of each finding."""

    def draw(axes: Axes) -> None:
        for run in runs:
            if run.timeline is None:
                continue
            times_s = np.linspace(0, run.timeline.seconds, len(run.timeline.in_flight))
            axes.plot(times_s, run.timeline.in_flight, drawstyle="steps-mid", linewidth=1.2, **ARM_STYLES[run.arm])
            for marker in run.timeline.finding_markers:
                line_style = ARM_STYLES[run.arm]["linestyle"]
                axes.axvline(
                    marker.at_s, color=RED, linestyle=line_style, linewidth=3, url=f"#finding-{marker.finding}"
                )
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.set_xlim(left=0)
        axes.set_xlabel("Time since the start of the run (s)")
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.set_ylim(bottom=0)
        axes.set_ylabel("Requests")

    return _render_svg(f"timeline/{pair}", draw, axes_height=1.0)
