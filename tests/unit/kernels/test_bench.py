import json
import sys

import pytest

from m3kernels.bench import __main__ as bench
from m3kernels.registry import SERVING_OPS
from support import run_cli, run_cli_json


def test_default_shapes_do_not_require_the_producer_op(tmp_path, monkeypatch):
    (tmp_path / "serving_only.py").write_text(f"from m3kernels.reference import {', '.join(SERVING_OPS)}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(bench, "INTERPRETER_SHAPES", ("2/1,1,1,9", "2/1,1,3,3,producer"))
    output_path = tmp_path / "out.json"

    def run_benchmark(*shapes):
        monkeypatch.setattr(sys, "argv", ["bench", "--impl=serving_only", f"--out={output_path}", *shapes])
        bench.main()
        return json.loads(output_path.read_text())

    assert [row["op"] for row in run_benchmark()["rows"]] == ["chain", "index", "attention"]
    assert run_benchmark("2/1,1,3,3,producer") == {"refused": "serving_only lacks fp8_horizontal"}


@pytest.mark.slow
@pytest.mark.interpreter
def test_the_benchmark_runs_at_a_tiny_size():
    shapes = ("4/2,2,1,200,ragged", "2/1,2,33,200,bf16,overlap,mixed", "2/1,1,3,3,producer")
    status, result = run_cli_json("bench", *(f"--shape={shape}" for shape in shapes))
    assert status == 0
    assert [row["op"] for row in result["rows"]] == ["chain", "index", "attention"] * 2 + ["producer"]
    assert all(row["ours_us"] > 0 and row["floor_us"] > 0 for row in result["rows"])
    assert {"compact_us", "strided_us"} <= result["rows"][2].keys()


@pytest.mark.slow
def test_an_invalid_shape_exits_with_status_2():
    assert run_cli("bench", "--shape=big").returncode == 2
