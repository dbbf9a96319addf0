"""The contracts on a real GPU, including the large cases and CUDA graph replay."""

import re

import pytest
import torch

from m3kernels.contracts.discovery import list_cases
from m3kernels.registry import OPS
from support import run_cli_json

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]

PEER_OPS = {"index_score", "sparse_decode", "sparse_prefill"}


def run_contracts(impl):
    _, result = run_cli_json("check", f"--impl={impl}")
    assert result["device"] != "CPU"
    assert len(result["cases"]) == len(list_cases())
    return result["cases"]


def list_passed_ops(cases):
    return {case["op"] for case in cases if case["status"] == "passed" and case["compares_output"]}


def test_triton_passes_every_case():
    assert [case for case in run_contracts("triton") if case["status"] != "passed"] == []


def test_the_reference_passes_every_case_except_those_that_it_cannot_capture():
    cases = run_contracts("reference")
    assert [case for case in cases if case["status"] != "passed" and not case["uncapturable"]] == []
    assert list_passed_ops(cases) == set(OPS)


@pytest.mark.parametrize(
    ("peer", "known_failures", "required_failure"),
    [
        ("vllm", r"sparse_decode\[\w+-(padded_rows|skipped_ids)\]|view_extent", "sparse_decode[bf16-padded_rows]"),
        ("flashinfer", r"group_of_6", "sparse_prefill[fp8-group_of_6]"),
    ],
)
def test_a_peer_fails_only_its_known_cases(peer, known_failures, required_failure):
    cases = run_contracts(peer)
    failed_names = [case["name"] for case in cases if case["status"] == "failed"]
    assert required_failure in failed_names
    assert [name for name in failed_names if not re.search(known_failures, name)] == []
    assert list_passed_ops(cases) >= PEER_OPS
