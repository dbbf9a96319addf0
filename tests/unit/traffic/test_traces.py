import json

import pytest

from m3gate.system.outcome import InputError
from m3gate.traffic.traces import read_traces
from support import request, write_trace


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (b'{"id": "a", "requests": []}', "no requests"),
        (b'{"id": "a", "requests": [{"type": "s", "t": 0, "in": -1, "out": 1}]}', r"requests\[0\].in"),
        ('{"id": "a"}'.encode("utf-16"), "UTF-16"),
        (b'{"x":' + b"[" * 100_000, "not a Weka trace"),
    ],
    ids=["empty", "no_requests", "negative", "utf16", "nested"],
)
def test_invalid_trace_error_names_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.json.*{cause}"):
        list(read_traces([tmp_path]))


def test_json_lines_with_bom_and_crlf_are_read(tmp_path):
    line = json.dumps(json.loads(write_trace(tmp_path / "a.json", [request(0, [1])]).read_text()))
    (tmp_path / "traces.jsonl").write_bytes(f"\ufeff{line}\r\n\r\n{line}\r\n".encode())
    assert len(list(read_traces([tmp_path / "traces.jsonl"]))) == 2
