"""Each benchmark runs at a tiny size, to detect calls to outdated signatures. No test asserts a speed."""

import json
import subprocess
import sys

import pytest

from m3kernels.bench.shape import Shape, read_recorded_shapes
from m3kernels.bench.workload import Workload
from support import ROOT, needs_agentx_python, run_cli_json


def run_benchmark(name, *arguments):
    process = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / f"{name}.py", *arguments], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.splitlines()


def test_scanner_reports_m3gate_and_grep():
    assert [line.split()[0] for line in run_benchmark("scanner", "--megabytes=1")] == ["m3gate", "grep", "grep"]


def test_plot_kernels_writes_a_png(tmp_path):
    run_benchmark("plot_kernels", ROOT / "benchmarks" / "hopper.json", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@needs_agentx_python
@pytest.mark.engine
@pytest.mark.slow
def test_replay_cost_reports_both_clients(tokenizer_file):
    rows = run_benchmark("replay_cost", "chunks", "--seconds=1", f"--tokenizer={tokenizer_file}")[1:]
    assert [row.split()[:2] for row in rows] == [["chunks", "m3gate"], ["chunks", "agentx"]]


@pytest.mark.engine
@pytest.mark.slow
def test_serving_faults_reports_the_detecting_check():
    assert run_benchmark("serving_faults", "dropped_block")[-1].startswith("| `dropped_block` | FAIL | cross-scoring")


@pytest.mark.slow
def test_recorded_shapes_give_a_weighted_mean(tmp_path):
    calls = [
        {"query_lens": [3], "prefix_lens": [200], "weight": 3},
        {"query_lens": [40, 2], "prefix_lens": [0, 2300], "weight": 1},
    ]
    path = tmp_path / "shapes.jsonl"
    path.write_text("\n".join(map(json.dumps, calls)))
    status, result = run_cli_json("bench", "--impl=reference", f"--shapes={path}")
    first_row, second_row = result["rows"]
    assert status == 0
    assert first_row["shape"] == "3 on 200, batch 1"
    assert second_row["shape"] == "42 on 2300, batch 2"
    for key in ("ours_us", "host_us", "floor_us"):
        assert result["weighted_mean"][key] == pytest.approx((3 * first_row[key] + second_row[key]) / 4, abs=0.01)
    assert result["weighted_mean"]["best_peer_us"] is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", ":1: Expecting"),
        ("[]", ":1: expected a JSON object"),
        ('{"query_lens": [0], "prefix_lens": [0]}', ":1: query_lens must be"),
        ('{"query_lens": [1, 2], "prefix_lens": [0]}', ":1: query_lens has 2 items"),
        ('{"query_lens": [1], "prefix_lens": [0], "weight": NaN}', ":1: weight must be"),
        ("", "contains no shapes"),
    ],
)
def test_an_invalid_recorded_shape_is_rejected(tmp_path, line, message):
    path = tmp_path / "shapes.jsonl"
    path.write_text(line)
    with pytest.raises(ValueError, match=message):
        read_recorded_shapes(path)


def test_a_wide_block_table_contains_each_page_once():
    (batch,) = Workload(Shape.parse("2/1,2,4,600,ragged,wide")).batches
    assert batch.max_seq_len == 1 << 20
    assert batch.block_table.shape == (2, 8192)
    assert batch.seq_lens.tolist() == [300, 600]
    assert sorted(page for request in batch.requests() for page in request.pages.tolist()) == list(range(8))


@pytest.mark.interpreter
@pytest.mark.slow
def test_tune_kernels_reports_each_variant(tmp_path):
    variant = {"decode.CONFIG.programs_per_sm": 0, "score.DECODE_CONFIGS.1.min_pages": 1}
    path = tmp_path / "sweep.json"
    path.write_text(json.dumps([{"shapes": ["2/1,1,1,200"], "variants": [variant]}]))
    assert [json.loads(line)["variant"] for line in run_benchmark("tune_kernels", path)] == [variant]


def test_the_kernel_table_in_the_docs_is_current():
    assert subprocess.run([sys.executable, ROOT / "benchmarks" / "kernel_table.py", "--check"]).returncode == 0
