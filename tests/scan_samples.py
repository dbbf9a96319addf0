"""Small healthy and faulty inputs that the scanner's tests share."""

import json

from m3gate.scanning.log_rules import load_rules
from m3gate.scanning.paths import scan_paths

READY = "INFO:     Application startup complete.\n"
CRASH = "RuntimeError: CUDA error: an illegal memory access was encountered\n"
NAN_TEXT = "\0\0\0"
STOPPING = "(APIServer pid=7) INFO [shutdown] API server: shutdown triggered\n"
STATS_LINE = "INFO Engine 000: Running: 3 reqs, Corrupted: 0 reqs\n"
ERROR_LINE = "(EngineCore pid=7) ERROR 01-01 00:00:01 [core.py:9] the step failed\n"
NAN_LINE = "RuntimeError: NaNs detected in logits\n"
SGLANG_PREFIX = "[2027-01-04 15:58:59 TP3] "
WARNING_PREFIX = "WARNING 01-01 00:00:01 [a.py:9] "


def build_events(text="fine", response_id="a", token_count=2):
    chunks = [
        {"choices": [{"delta": {"role": "assistant", "content": ""}}]},
        {"choices": [{"delta": {"content": text}, "finish_reason": "length"}]},
        {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": token_count}},
    ]
    return [*(json.dumps({"id": response_id, **chunk}) for chunk in chunks), "[DONE]"]


def format_stream(events):
    return "".join(f"data: {event}\n\n" for event in events)


def build_completion(text="fine", indent=None):
    choices = [{"message": {"content": text}, "finish_reason": "length"}]
    return json.dumps({"created": 1, "choices": choices}, indent=indent)


def scan(*paths, rule_files=()):
    return scan_paths(paths, load_rules(*rule_files))


def scan_content(directory, content, name="input.txt", rule_files=()):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return scan(path, rule_files=rule_files)


def list_findings(report):
    return [(finding.kind, finding.line, finding.count) for finding in report.findings]


def get_outcome(report):
    """Returns the kinds of the findings, or the verdict if there is none."""
    return " ".join(sorted({finding.kind for finding in report.findings})) or report.verdict.name
