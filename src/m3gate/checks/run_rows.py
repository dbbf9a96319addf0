"""Summarizes each run of a pair for the timing check and the reports."""

import numpy as np
import pandas as pd

from m3gate.artifacts.context import GateContext
from m3gate.checks import latency
from m3gate.checks.judgement import FindingMarker, RunRow, Timeline
from m3gate.checks.pair_evidence import PairEvidence, RunEvidence
from m3gate.config.schema import Driver
from m3gate.scanning.findings import Finding

TIMELINE_POINT_COUNT = 120


def _build_timeline(gate: GateContext, run: RunEvidence, findings: list[Finding]) -> Timeline | None:
    requests = run.requests
    if requests.empty:
        return None
    duration_s = float(requests.end_s.max())
    times = np.linspace(0, duration_s, TIMELINE_POINT_COUNT)
    started_counts = np.searchsorted(np.sort(requests.start_s), times, "right")
    ended_counts = np.searchsorted(np.sort(requests.end_s), times)

    locations = gate.results.get_relative_path(run.directory.root) + "/" + requests[latency.LOCATION_COLUMN]
    end_times = dict(zip(locations, requests.end_s, strict=True))
    markers = []
    for index, finding in enumerate(findings):
        location = f"{finding.path}:{finding.line}"
        if location in end_times:
            markers.append(FindingMarker(index, end_times[location]))
    return Timeline(duration_s, (started_counts - ended_counts).tolist(), markers)


def _add_metrics(gate: GateContext, pair: PairEvidence, run: RunEvidence, row: RunRow) -> None:
    compared_requests = latency.select_measured(run.requests)
    if gate.config.profiles[pair.id.profile].driver != Driver.AGENTX:
        baseline_ids: pd.Index = latency.select_measured(pair.runs["baseline"].requests).index
        matched_ids = baseline_ids.intersection(latency.select_measured(pair.runs["candidate"].requests).index)
        compared_requests = compared_requests.loc[matched_ids]
        row.matched = len(matched_ids)
    row.latency_quantiles = latency.compute_quantiles(compared_requests)
    gpu_count = gate.config.engine.tensor_parallel
    row.metrics = latency.compute_metrics(run.requests, run.summary, compared_requests, gpu_count)


def build_run_row(gate: GateContext, pair: PairEvidence, run: RunEvidence, findings: list[Finding]) -> RunRow:
    server = run.summary.server
    row = RunRow(
        pair=str(pair.id),
        profile=pair.id.profile,
        arm=run.arm,
        position=pair.record.order.index(run.arm) + 1,
        requests=run.summary.requests,
        start_s=server.start_s if server else None,
        kernel_calls=server.kernel_calls if server else {},
        mean_lag_s=run.summary.mean_lag_s,
        timeline=_build_timeline(gate, run, findings),
    )
    if pair.has_load and pair.is_intact:
        _add_metrics(gate, pair, run, row)
    return row
