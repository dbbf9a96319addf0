"""Identifies a JSON document by its keys, and passes it to that format's scanner."""

import json
from pathlib import Path
from typing import Any

from m3gate.client.response import Response, ResponseParser
from m3gate.scanning import agentx, benchmark_results
from m3gate.scanning.findings import FindingCollector
from m3gate.scanning.metrics import scan_exported_metrics
from m3gate.scanning.responses import scan_response
from m3gate.system.bounded_input import read_text
from m3gate.system.outcome import InputError

MAX_DOCUMENT_BYTES = 256 << 20
MESSAGE_KEYS = ("message", "msg", "log", "event")
LEVEL_KEYS = ("level", "levelname", "severity")
TIME_KEYS = ("time", "timestamp", "asctime", "ts")
HEALTHY_STATUSES = ("ok", "healthy", "ready")


def read_json_object(path: Path) -> dict[str, Any]:
    """Uses the standard library's parser, because the benchmarks write NaN and Infinity."""
    try:
        document = json.loads(read_text(path, MAX_DOCUMENT_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise InputError(f"{path}: not a JSON object")
    return document


def format_log_record(document: Any) -> str | None:
    """Returns a structured log record as log text, or None. Lines end in CR, which keeps the file's line numbers."""
    if not isinstance(document, dict) or document.keys().isdisjoint((*LEVEL_KEYS, *TIME_KEYS)):
        return None
    message_key = next((key for key in MESSAGE_KEYS if isinstance(document.get(key), str)), None)
    if message_key is None or (message_key == "event" and document.keys().isdisjoint(LEVEL_KEYS)):
        return None
    level = next((str(document[key]).upper() for key in LEVEL_KEYS if key in document), "")
    other_fields = {key: value for key, value in document.items() if key != message_key}
    text = f"{level} {document[message_key]}\r{level} {json.dumps(other_fields)}"
    return text.lstrip().replace("\n", "\r")


def is_status_response(document: Any) -> bool:
    """Whether this is the response of a health, version or model list endpoint."""
    if not isinstance(document, dict):
        return False
    if document.keys() == {"status"}:
        return str(document["status"]).lower() in HEALTHY_STATUSES
    models = document.get("data")
    if document.get("object") == "list" and isinstance(models, list):
        return all(isinstance(model, dict) and "id" in model for model in models)
    return document.keys() == {"version"}


def scan_response_body(collector: FindingCollector, line_number: int, body: str) -> None:
    parser = ResponseParser(Response(status=200))
    parser.parse_event(body.encode(errors="replace"))
    scan_response(collector, line_number, parser.finish())


def _scan_object(collector: FindingCollector, line_number: int, document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    if benchmark_results.is_serving_result(document):
        benchmark_results.scan_serving_result(collector, line_number, document)
    elif benchmark_results.is_inferencex_result(document):
        benchmark_results.scan_inferencex_result(collector, line_number, document)
    elif "aiperf_version" in document and "metrics" in document:
        scan_exported_metrics(collector, line_number, document)
    elif agentx.is_summary(document):
        agentx.scan_summary(collector, document)
    elif "choices" in document or document.get("error") or document.get("object") == "error":
        scan_response_body(collector, line_number, json.dumps(document, ensure_ascii=False))
    else:
        return False
    return True


def scan_document(collector: FindingCollector, line_number: int, document: Any) -> bool:
    """Returns whether the document, or each item if it is a list, has a known format."""
    items = document if isinstance(document, list) else [document]
    known_count = sum(_scan_object(collector, line_number, item) for item in items)
    return 0 < known_count == len(items)
