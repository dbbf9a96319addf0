"""Scans the result files of `vllm bench serve`, SGLang's serving benchmark and InferenceX."""

import re
from typing import Annotated, Any

import msgspec

from m3gate.scanning.findings import FindingCollector, convert_document
from m3gate.scanning.responses import NO_TEXT_NOTE, report_request_error, scan_output_text

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
SERVING_KEYS = ("num_prompts", "total_input_tokens", "total_output_tokens", "request_throughput")
# SGLang stores the number of prompts only in its default file name: <backend>_<MMDD>_<num_prompts>_...
SGLANG_FILE_NAME = re.compile(r"[a-z][a-z-]*_[01]\d[0-3]\d_(\d{1,9})_\w.*\.jsonl")


class _Outcome(msgspec.Struct):
    requested: Count
    completed: Count
    failed: Count = 0


class _ServingResult(msgspec.Struct):
    """The three tools share these keys. The lists are saved only on request."""

    completed: Count
    total_output_tokens: Count | None = None
    failed: Count | None = None
    num_prompts: Count | None = None
    benchmark_outcome: _Outcome | None = None
    errors: list[str | None] | None = None
    generated_texts: list[str | None] = []
    output_lens: list[int] | None = None


class _Accounting(msgspec.Struct):
    records_warmup_dropped: Count = 0
    records_error_dropped: Count = 0
    error_categories: dict[str, Count] = {}


class _InferencexResult(msgspec.Struct):
    """A fixed-sequence result has `benchmark_outcome`, and an agentic result has the other counts."""

    benchmark_outcome: _Outcome | None = None
    num_requests_total: Count | None = None
    num_requests_successful: Count | None = None
    request_accounting: _Accounting = msgspec.field(default_factory=_Accounting)
    tput_per_gpu: float | None = None


def is_serving_result(document: dict[str, Any]) -> bool:
    return "completed" in document and not document.keys().isdisjoint(SERVING_KEYS)


def is_inferencex_result(document: dict[str, Any]) -> bool:
    return {"hw", "conc"} <= document.keys() or {"num_requests_total", "num_requests_successful"} <= document.keys()


def _check_request_counts(
    collector: FindingCollector, line_number: int, completed_count: int, failed_count: int, reported_count: int = 0
) -> None:
    """`reported_count` of the failures already have a finding with their error text."""
    collector.report.checked += 1
    if failed_count > reported_count:
        excerpt = f"{failed_count} requests failed, and {completed_count} completed"
        collector.add_serving_error(line_number, excerpt, failed_count - reported_count)
    elif not completed_count and not reported_count:
        collector.add_serving_error(line_number, "no request completed")


def _count_sent_requests(result: _ServingResult, file_name: str) -> int | None:
    counts = [len(values) for values in (result.errors, result.output_lens) if values]
    if result.benchmark_outcome:
        counts.append(result.benchmark_outcome.requested)
    if result.failed is not None:
        counts.append(result.completed + result.failed)
    elif result.num_prompts is not None:
        counts.append(result.num_prompts)
    if not counts and (name_match := SGLANG_FILE_NAME.fullmatch(file_name)):
        counts.append(int(name_match[1]))
    return max(counts, default=None)


def scan_serving_result(collector: FindingCollector, line_number: int, document: dict[str, Any]) -> None:
    location = f"{collector.path}:{line_number}"
    result = convert_document(document, _ServingResult, location, "a serving benchmark's result")
    errors = [error for error in result.errors or [] if error]
    for error in errors:
        report_request_error(collector, line_number, error)
    for text in result.generated_texts:
        scan_output_text(collector, line_number, text or "")
    if not result.generated_texts:
        collector.mark_unchecked(NO_TEXT_NOTE)

    sent_count = _count_sent_requests(result, collector.path.name)
    _check_request_counts(collector, line_number, result.completed, (sent_count or 0) - result.completed, len(errors))
    if result.completed and result.total_output_tokens == 0:
        collector.add_serving_error(line_number, f"{result.completed} requests completed with no output token")
    if sent_count is None:
        collector.mark_incomplete(line_number, "it has no count of failed requests; run SGLang with --output-details")
    elif sent_count < max(result.completed, result.num_prompts or 0):
        collector.mark_incomplete(
            line_number, f"its {result.completed} completed requests do not match the number sent"
        )


def scan_inferencex_result(collector: FindingCollector, line_number: int, document: dict[str, Any]) -> None:
    result = convert_document(document, _InferencexResult, f"{collector.path}:{line_number}", "an InferenceX result")
    collector.mark_unchecked(NO_TEXT_NOTE)
    if result.tput_per_gpu == 0:
        collector.add_serving_error(line_number, "tput_per_gpu is 0")
    if outcome := result.benchmark_outcome:
        failed_count = max(outcome.failed, outcome.requested - outcome.completed)
        _check_request_counts(collector, line_number, outcome.completed, failed_count)
    elif result.num_requests_total is not None and result.num_requests_successful is not None:
        accounting = result.request_accounting
        for category, count in accounting.error_categories.items():
            report_request_error(collector, line_number, category, count)
        # Cancelled requests and context overflows are dropped without an error.
        dropped_count = result.num_requests_total - result.num_requests_successful - accounting.records_warmup_dropped
        failed_count = max(dropped_count, accounting.records_error_dropped)
        reported_count = sum(accounting.error_categories.values())
        _check_request_counts(collector, line_number, result.num_requests_successful, failed_count, reported_count)
    else:
        collector.mark_incomplete(line_number, "it has no request counts; scan the benchmark's own result file")
