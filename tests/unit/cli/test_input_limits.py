"""Small inputs work under `ulimit -v`, and oversized ones give status 2 with the cause."""

import pytest

from scan_samples import build_events, format_stream
from support import request, run_cli, write_trace


def run_with_memory_limit(limit_kib, *arguments):
    return run_cli(*arguments, within=["bash", "-c", f'ulimit -v {limit_kib}; exec "$@"', "bash"])


def test_small_inputs_work_under_an_address_space_limit(tmp_path):
    capture = tmp_path / "chat.sse"
    capture.write_text(format_stream(build_events()))
    rows = [f"{pair},{arm},ttft_ms,5" for pair in range(3) for arm in ("baseline", "candidate")]
    table = tmp_path / "a.csv"
    table.write_text("\n".join(["pair,arm,metric,value", *rows]))
    trace = write_trace(tmp_path / "trace.json", [request(0, [1])])
    assert run_with_memory_limit(250_000, "scan", capture).returncode == 0
    assert run_with_memory_limit(1_000_000, "traces", trace).returncode == 0
    assert run_with_memory_limit(1_000_000, "compare", table, "--margin=0.05").returncode == 0


@pytest.mark.parametrize("command", ["traces", "scan", "lists", "compare --margin=0.05"])
def test_oversized_file_is_rejected_by_name(tmp_path, command):
    path = tmp_path / "huge.json"
    with path.open("wb") as stream:
        stream.truncate(3 << 30)  # sparse
    result = run_with_memory_limit(1_000_000, *command.split(), path)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: {path}: ")
