"""The Triton kernels against their contracts. Without a GPU, Triton's interpreter runs them."""

import pytest

from m3kernels.registry import OPS
from support import run_cli_json

QUICK_CASE_LABELS = {
    "build_kv_page_indices": "page_edges",
    "index_score": "fp8-page_edges",
    "select_blocks": "17_blocks",
    "sparse_decode": "fp8-one_page",
    "sparse_prefill": "fp8-group_of_6",
    "fp8_indexer": "one_token",
    "fp8_kv_insert": "one_token",
    "fp8_horizontal": "one_token",
    "dense_attention": "short-mqa_hd256-gen-bf16-HND-p32",
}


@pytest.fixture(scope="module")
def quick_results():
    """By op name. One process runs all the cases, since importing torch takes longer than most of them."""
    options = [f"--case={op_name}[{label}]" for op_name, label in QUICK_CASE_LABELS.items()]
    _, result = run_cli_json("check", "--impl=triton", *options)
    return {case["op"]: case for case in result["cases"]}


@pytest.mark.parametrize("op_name", OPS)
def test_one_quick_case_passes(quick_results, op_name):
    assert quick_results[op_name]["status"] == "passed", quick_results[op_name]["detail"]


@pytest.mark.slow
@pytest.mark.interpreter
@pytest.mark.parametrize("op_name", OPS)
def test_every_case_passes(op_name):
    status, result = run_cli_json("check", "--impl=triton", f"--op={op_name}")
    assert [case for case in result["cases"] if case["status"] == "failed"] == []
    assert status == 0


@pytest.mark.slow
def test_the_launch_configs_of_a_saturated_gpu_pass(tmp_path):
    """With an SM count of 1, small cases get the launch configs that large batches get on a real GPU."""
    (tmp_path / "one_sm.py").write_text(
        "from m3kernels.triton_ops import *\n"
        "from m3kernels.triton_ops import launch, merge\n"
        "assert launch.H100_SM_COUNT > 1 and merge.BANDWIDTH_BOUND_ROWS > 1\n"
        "launch.H100_SM_COUNT = merge.BANDWIDTH_BOUND_ROWS = 1\n"
    )
    case_names = ("sparse_prefill[fp8-top4]", "sparse_decode[fp8-top4]", "index_score[fp8-drafts")
    status, result = run_cli_json("check", "--impl=one_sm", *(f"--case={name}" for name in case_names), cwd=tmp_path)
    assert {case["status"] for case in result["cases"]} == {"passed"}
    assert status == 0
