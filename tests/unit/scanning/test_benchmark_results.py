"""Result files of the serving benchmarks, with the keys that their sources write."""

import json

import pytest

from m3gate.system.outcome import InputError
from scan_samples import NAN_TEXT, get_outcome, scan_content

TOTALS = {"duration": 3.0, "completed": 2, "total_input_tokens": 9, "total_output_tokens": 8}
VLLM = TOTALS | {"num_prompts": 2, "failed": 0}
SGLANG = TOTALS | {"request_rate": float("inf"), "server_info": {}}
DETAILS = {"errors": ["", ""], "generated_texts": ["An error: NaN", "b"]}
INFERENCEX = {"hw": "h200", "conc": 4, "tput_per_gpu": 7.0}
AGENTIC = INFERENCEX | {"num_requests_total": 5, "num_requests_successful": 4}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (VLLM, "PASS"),
        (VLLM | DETAILS, "PASS"),
        (VLLM | {"completed": 1, "failed": 1}, "serving_error"),
        (VLLM | {"completed": 0, "num_prompts": 0}, "serving_error"),
        (VLLM | {"total_output_tokens": 0}, "serving_error"),
        (VLLM | {"num_prompts": 3}, "INCONCLUSIVE"),
        (VLLM | DETAILS | {"generated_texts": ["a", NAN_TEXT]}, "nonfinite"),
        (VLLM | {"completed": 1, "failed": 1, "errors": ["", "Out of range float values"]}, "nonfinite"),
        (TOTALS | {"num_prompts": 3}, "serving_error"),
        (SGLANG, "INCONCLUSIVE"),
        (SGLANG | DETAILS, "PASS"),
        (SGLANG | {"errors": ["", "", "Bad Request"]}, "serving_error"),
        (SGLANG | {"output_lens": [4, 4, 0]}, "serving_error"),
        (INFERENCEX, "INCONCLUSIVE"),
        ([INFERENCEX | {"benchmark_outcome": {"requested": 99, "completed": 99}}], "PASS"),
        ([INFERENCEX | {"benchmark_outcome": {"status": "passed", "requested": 99, "completed": 98}}], "serving_error"),
        (AGENTIC | {"request_accounting": {"records_warmup_dropped": 1}}, "PASS"),
        (AGENTIC | {"request_accounting": {"records_warmup_dropped": 1, "records_error_dropped": 1}}, "serving_error"),
        (AGENTIC, "serving_error"),
    ],
)
def test_result_files(tmp_path, document, expected, indent):
    assert get_outcome(scan_content(tmp_path, json.dumps(document, indent=indent), "result.json")) == expected


@pytest.mark.parametrize(("prompt_count", "expected"), [(2, "PASS"), (3, "serving_error"), (1, "INCONCLUSIVE")])
def test_sglangs_default_file_name_has_the_prompt_count(tmp_path, prompt_count, expected):
    name = f"sglang-oai_0109_{prompt_count}_1024_256.jsonl"
    assert get_outcome(scan_content(tmp_path, json.dumps(SGLANG), name)) == expected


def test_each_appended_result_is_read(tmp_path):
    report = scan_content(tmp_path, "\n".join(map(json.dumps, [VLLM, VLLM | {"failed": 7}, VLLM])))
    assert [(finding.line, finding.count) for finding in report.findings] == [(2, 7)]


@pytest.mark.parametrize("value", [None, -1, "many", float("nan"), 10**30])
def test_an_invalid_count_is_rejected(tmp_path, value):
    with pytest.raises(InputError, match="completed"):
        scan_content(tmp_path, json.dumps(VLLM | {"completed": value}))
