"""Runs the official AgentX harness instead of m3gate's replayer, on the same traces at the same scale."""

import asyncio
import shutil
import tempfile
from pathlib import Path
from typing import Any

from m3gate.artifacts.layout import RunDirectory
from m3gate.builders.environments import ensure_environment
from m3gate.client.endpoint import Endpoint
from m3gate.client.records import RunSummary
from m3gate.config.schema import Profile
from m3gate.load.agentx_export import read_export
from m3gate.system.processes import NO_TELEMETRY, build_python_env, supervise_process
from m3gate.system.progress import Progress
from m3gate.traffic.export import TOKENIZER, TRACES
from m3gate.traffic.model import Plan

# The scan needs the response text. `Endpoint` explains why connections are not reused.
GATE_ARGUMENTS = ("--export-level=raw", "--connection-reuse-strategy=never")
FLAGS = ("--unsafe-override", "--allow-dataset-wrap", "--no-gpu-telemetry", "--no-server-metrics")
POLL_INTERVAL_S = 0.2


def _build_options(endpoint: Endpoint, input_directory: Path, profile: Profile, plan: Plan) -> dict[str, Any]:
    return {
        "url": endpoint.url,
        "model": endpoint.model,
        "tokenizer": input_directory.resolve() / TOKENIZER,
        "input-file": input_directory.resolve() / TRACES,
        "custom-dataset-type": "weka_trace",
        "num-dataset-entries": len(plan.traces),
        "random-seed": plan.seed % 2**32,
        "concurrency": profile.concurrency,
        "benchmark-duration": profile.duration_s,
        "benchmark-grace-period": profile.stall_timeout_s,
        "trajectory-start-min-ratio": profile.start_range[0],
        "trajectory-start-max-ratio": profile.start_range[1],
        "warmup-requests-per-lane": max(profile.warmup_requests, 1),
        "system-idle-gap-cap-seconds": profile.system_idle_cap_s,
        "trace-idle-gap-cap-seconds": profile.trace_idle_cap_s,
        "inter-turn-delay-cap-seconds": profile.max_think_s,
        "ui": "none",
    }


def build_command(endpoint: Endpoint, input_directory: Path, profile: Profile, plan: Plan) -> list[str]:
    """Builds the harness's command line, and installs the harness if necessary."""
    options = _build_options(endpoint, input_directory, profile, plan)
    option_arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
    return [str(ensure_environment("agentx")), "-m", "agentx_cli", "profile", *FLAGS, *option_arguments]


def build_environment(temporary_directory: str) -> dict[str, str]:
    """Returns environment variables that put the harness's caches and sockets in `temporary_directory`."""
    overrides = {"TMPDIR": temporary_directory, "AIPERF_DATASET_MMAP_CACHE_ENABLED": "false"}
    return build_python_env() | NO_TELEMETRY | overrides


def _concatenate_worker_exports(raw_export_path: Path) -> None:
    """Copies in blocks, because the exports contain every prompt and can be far larger than memory."""
    raw_export_path.parent.mkdir(exist_ok=True)
    with raw_export_path.open("wb") as destination:
        for path in sorted(raw_export_path.parent.glob("raw_records/*.jsonl")):
            with path.open("rb") as source:
                shutil.copyfileobj(source, destination)


async def run_harness(
    base_command: list[str], directory: RunDirectory, summary: RunSummary, progress: Progress
) -> None:
    """Runs the harness with its output in `directory`, and fills in `summary`."""
    arguments = [*base_command, *GATE_ARGUMENTS, f"--output-artifact-dir={directory.harness}"]
    log_path = directory.root / "agentx.log"
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        log_path.open("wb") as log_file,
        supervise_process(arguments, build_environment(temporary_directory), log_file) as process,
    ):
        while (exit_status := process.poll()) is None:
            progress.log_throttled("the AgentX harness is running")
            await asyncio.sleep(POLL_INTERVAL_S)
    if exit_status:
        summary.stop_reason = f"the AgentX harness ended with status {exit_status}; see {log_path}"
    raw_export_path, summary_export_path = directory.harness_exports
    if not raw_export_path.exists():  # as when every request failed; the workers' exports still have the errors
        _concatenate_worker_exports(raw_export_path)
    summary.requests += sum(1 for _ in read_export(raw_export_path))
    if not (summary_export_path.exists() and directory.harness_log.exists()):
        summary.stop_reason = summary.stop_reason or "the AgentX harness left no export"
    summary.protocol_deviations = ["the official harness takes local traces only with --unsafe-override"]
