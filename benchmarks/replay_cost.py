"""Compares the replayer's overhead with the official AgentX harness's:  python benchmarks/replay_cost.py [WORKLOAD...]

Both clients replay the same traces against load_server.py. CPU time is measured over the middle 80% of the chunks.
Memory is the proportional set size of all of a client's processes.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from m3gate.artifacts import store
from m3gate.artifacts.layout import RunDirectory
from m3gate.checks.latency import compute_metrics, load_request_table
from m3gate.cli.output import format_table
from m3gate.client.endpoint import Endpoint
from m3gate.client.records import RunSummary
from m3gate.config.schema import Profile
from m3gate.load import harness
from m3gate.system.locks import LOOPBACK, reserve_port
from m3gate.system.processes import read_tail, supervise_process
from m3gate.traffic import export
from m3gate.traffic.planner import build_plan
from m3gate.traffic.tokenizer import load_tokenizer, tokenizer_file

BLOCK_SIZE = 64
NEW_BLOCKS_PER_TURN = 8
TURN_COUNT = 12
MAX_TRACE_COUNT = 32
TTFT_S = 0.1
SAMPLE_INTERVAL_S = 0.5
HEADINGS = (
    "workload",
    "client",
    "CPU us/chunk",
    "peak MB (early, late)",
    "first request s",
    "streams",
    "chunks",
    "TTFT p50 ms",
    "TPOT p50 ms",
)


class ClientName(StrEnum):
    M3GATE = "m3gate"
    AGENTX = "agentx"


class Workload(NamedTuple):
    concurrency: int
    prompt_tokens: int
    output_tokens: int
    tpot_s: float


WORKLOADS = {
    "chunks": Workload(concurrency=32, prompt_tokens=8_000, output_tokens=400, tpot_s=0.01),
    "streams": Workload(concurrency=1024, prompt_tokens=2_000, output_tokens=100, tpot_s=0.1),
    "long": Workload(concurrency=8, prompt_tokens=1_000_000, output_tokens=200, tpot_s=0.01),
}


class UsageSample(NamedTuple):
    cpu_s: float
    memory_mb: float
    chunk_count: int


def write_traces(path: Path, workload: Workload) -> Path:
    requests = []
    for turn_index in range(TURN_COUNT):
        block_count = workload.prompt_tokens // BLOCK_SIZE + NEW_BLOCKS_PER_TURN * turn_index
        sizes = {"in": block_count * BLOCK_SIZE, "out": workload.output_tokens, "hash_ids": list(range(block_count))}
        requests.append({"type": "n", "t": turn_index, "api_time": 1, **sizes})
    trace_count = min(MAX_TRACE_COUNT, workload.concurrency)
    path.write_text("\n".join(json.dumps({"id": str(index), "requests": requests}) for index in range(trace_count)))
    return path


def fetch_server_stats(url: str) -> dict[str, Any]:
    with urllib.request.urlopen(f"{url}/stats") as response:
        return dict(json.load(response))


@contextlib.contextmanager
def run_load_server(workload: Workload) -> Iterator[str]:
    """Yields the server's URL once it responds."""
    script_path = Path(__file__).with_name("load_server.py")
    with reserve_port() as port:
        url = f"http://{LOOPBACK}:{port}"
        command = [sys.executable, str(script_path), str(port), str(TTFT_S), str(workload.tpot_s)]
        with supervise_process(command, os.environ, sys.stderr.fileno()) as server:
            while server.poll() is None:
                with contextlib.suppress(OSError):
                    fetch_server_stats(url)
                    break
                time.sleep(0.1)
            yield url


def sample_usage(pid: int, url: str) -> UsageSample:
    parent = psutil.Process(pid)
    processes = [parent, *parent.children(recursive=True)]
    memory_mb = sum(process.memory_full_info().pss for process in processes) / 1e6
    cpu_times = [process.cpu_times() for process in processes]
    cpu_s = sum(times.user + times.system for times in cpu_times)
    return UsageSample(cpu_s, memory_mb, fetch_server_stats(url)["chunk_count"])


def run_client(command: list[str], url: str, work_directory: Path) -> list[UsageSample]:
    samples = []
    log_path = work_directory / "client.log"
    environment = harness.build_environment(str(work_directory))
    with log_path.open("wb") as log_file, supervise_process(command, environment, log_file) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):  # a process may exit while it is sampled
                samples.append(sample_usage(process.pid, url))
            time.sleep(SAMPLE_INTERVAL_S)
        if process.returncode:
            raise SystemExit(f"{command[:4]} failed:\n{read_tail(log_path)}")
    return samples


def build_client_command(
    client: ClientName, url: str, profile: Profile, tokenizer_path: str, directory: RunDirectory
) -> list[str]:
    if client is ClientName.M3GATE:
        options = {
            "url": url,
            "model": "m3",
            "tokenizer": tokenizer_path,
            "duration": profile.duration_s,
            "concurrency": profile.concurrency,
            "out": directory.root,
        }
        arguments = [f"--{name}={value}" for name, value in options.items()]
        return [sys.executable, "-m", "m3gate", "replay", str(profile.traces[0]), *arguments]
    input_directory = directory.root.with_name("input")
    plan = build_plan(profile, load_tokenizer(tokenizer_path), 0)
    export.write_harness_input(profile, plan, tokenizer_path, input_directory)
    command = harness.build_command(Endpoint(url, "m3"), input_directory, profile, plan)
    return [*command, f"--output-artifact-dir={directory.harness}"]


def read_median_latencies(client: ClientName, directory: RunDirectory) -> tuple[float, float]:
    """Returns TTFT and TPOT in milliseconds, as the client itself reports them."""
    if client is ClientName.M3GATE:
        metrics = compute_metrics(load_request_table(directory), store.load(directory.summary, RunSummary), None, 1)
        return metrics["ttft_p50_ms"], metrics["tpot_p50_ms"]
    _, summary_path = directory.harness_exports
    summary = json.loads(summary_path.read_text())
    return summary["time_to_first_token"]["p50"], summary["inter_token_latency"]["p50"]


def measure_client(
    client: ClientName, workload: Workload, duration_s: float, tokenizer_path: str, work_directory: Path
) -> list[str]:
    """Returns the cells of a table row, from the third of HEADINGS onwards."""
    directory = RunDirectory(work_directory / "run")
    trace_path = write_traces(work_directory / "traces.jsonl", workload)
    profile = Profile(traces=[trace_path], concurrency=workload.concurrency, duration_s=duration_s)
    with run_load_server(workload) as url:
        command = build_client_command(client, url, profile, tokenizer_path, directory)
        start_time = time.time()
        samples = run_client(command, url, work_directory)
        stats = fetch_server_stats(url)
    steady_samples = [sample for sample in samples if 0.1 < sample.chunk_count / stats["chunk_count"] < 0.9]
    first = steady_samples[0]
    last = steady_samples[-1]
    cpu_us_per_chunk = (last.cpu_s - first.cpu_s) / (last.chunk_count - first.chunk_count) * 1e6
    peak_memory_mb = max(sample.memory_mb for sample in samples)
    ttft_ms, tpot_ms = read_median_latencies(client, directory)
    return [
        f"{cpu_us_per_chunk:.1f}",
        f"{peak_memory_mb:.0f} ({first.memory_mb:.0f}, {last.memory_mb:.0f})",
        f"{stats['first_request_time'] - start_time:.1f}",
        str(stats["max_stream_count"]),
        str(stats["chunk_count"]),
        f"{ttft_ms:.1f}",
        f"{tpot_ms:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--clients", nargs="+", type=ClientName, default=list(ClientName), choices=list(ClientName))
    arguments = parser.parse_args()
    tokenizer_path = str(tokenizer_file(arguments.tokenizer))  # so that neither client's time includes a download
    rows = []
    for name in arguments.workloads:
        for client in arguments.clients:
            with tempfile.TemporaryDirectory() as directory:
                cells = measure_client(client, WORKLOADS[name], arguments.seconds, tokenizer_path, Path(directory))
            rows.append([name, client.value, *cells])
    print("\n".join(format_table(HEADINGS, rows)))


if __name__ == "__main__":
    main()
