"""The symptoms of a faulty response."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.client.response import Response, ResponseParser
from m3gate.scanning.responses import find_first_symptom
from scan_samples import build_events, format_stream

USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}


def get_finding_kind(choice, usage=USAGE, token_zero=None):
    parser = ResponseParser(Response(status=200))
    parser.parse_event(json.dumps({"choices": [{"finish_reason": "length", **choice}], "usage": usage}).encode())
    symptom = find_first_symptom(parser.finish(), token_zero)
    return symptom and symptom.kind


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"text": "\0"}, "nonfinite"),
        ({"text": "valid so far\0\0\0"}, "nonfinite"),
        ({"text": "!!!!"}, "nonfinite"),
        ({"text": "valid so far" + "!" * 8}, "nonfinite"),
        ({"message": {"reasoning": "hm\0\0\0"}}, "nonfinite"),
        ({"text": "", "token_ids": [0, 0, 0, 0]}, "nonfinite"),
        ({"text": "a", "finish_reason": "stop", "matched_stop": "NaN happened"}, "nonfinite"),
        ({"text": "ab", "logprobs": {"token_logprobs": [-1.0, None]}}, "nonfinite"),
        ({"text": "ab", "logprobs": {"token_logprobs": [None, None]}}, "nonfinite"),
        ({"text": "ab", "token_ids": [5, 6]}, "serving_error"),
        ({"message": {"reasoning": "hm", "content": "</mm:think>yes"}}, "serving_error"),
        ({"text": "Wow!!! NaN, inf and Out of range float values."}, None),
        ({"text": "# " + "!" * 70 + "\nimport os"}, None),
        ({"text": "the the the the"}, None),
        ({"text": "ab", "logprobs": {"token_logprobs": [None, -1.0]}}, None),
        ({"text": "a", "logprobs": {"content": [{"logprob": -1.0, "top_logprobs": [{"logprob": -9999.0}]}]}}, None),
    ],
)
def test_symptoms(choice, expected):
    assert get_finding_kind(choice) == expected


def test_the_tokenizer_determines_the_text_of_token_zero():
    assert get_finding_kind({"text": "!" * 20}, token_zero="\0") is None
    assert get_finding_kind({"text": "ok" + "<unk>" * 8}, token_zero="<unk>") == "nonfinite"


def test_more_reasoning_tokens_than_completion_tokens_is_a_finding():
    assert get_finding_kind({"text": "a"}, USAGE | {"reasoning_tokens": 5}) == "serving_error"


@given(st.binary(max_size=60))
def test_garbage_in_a_complete_stream_is_a_finding(garbage):
    """The stream is otherwise valid, so only the garbage can cause the finding."""

    def parse_stream(first_event):
        parser = ResponseParser(Response(status=200, streamed=True))
        parser.feed(first_event + format_stream(build_events()).encode())
        return parser.finish()

    assert find_first_symptom(parse_stream(b"")) is None
    symptom = find_first_symptom(parse_stream(b"data: ?" + garbage + b"\n\n"))
    assert symptom.detail.startswith("unreadable data: ?")


def get_message_symptom(message, finish_reason="stop", token_zero=None, forced_token_count=None):
    parser = ResponseParser(Response(status=200, forced_token_count=forced_token_count))
    parser.parse_event(json.dumps({"choices": [{"message": message, "finish_reason": finish_reason}]}).encode())
    symptom = find_first_symptom(parser.finish(), token_zero)
    return symptom and symptom.summary


def test_a_thinking_marker_is_a_finding_without_ignore_eos():
    message = {"reasoning": "hm", "content": "yes\nai\n<mm:think>again"}
    assert "thinking marker" in get_message_symptom(message)
    assert get_message_symptom(message, "length", forced_token_count=60) is None


@pytest.mark.parametrize("token", ["<\uff5cbegin\u2581of\u2581sentence\uff5c>", "<|pad|>", "<s>", "[PAD]", "]!p~["])
def test_a_final_run_of_one_special_token_is_a_finding(token):
    assert "special token" in get_message_symptom({"content": "The result is" + token * 8}, "length")
    assert get_message_symptom({"content": f"Pad with {token * 8} on the right."}) is None
    assert get_message_symptom({"content": "ok" + token * 2}) is None


def test_ignore_eos_allows_a_run_of_a_special_token_other_than_token_zero():
    assert get_message_symptom({"content": "ok" + "<|im_end|>" * 50}, "length", forced_token_count=51) is None
    assert get_message_symptom({"content": "ok" + "<s>" * 50}, "length", "\0", forced_token_count=51) is None
    assert get_message_symptom({"content": "ok" + "<s>" * 50}, "length", forced_token_count=51)


@pytest.mark.parametrize(
    ("functions", "finish_reason", "is_malformed"),
    [
        ([{"name": "f", "arguments": "{}"}, {"name": "g", "arguments": '{"a": 1}'}], "tool_calls", False),
        ([{"name": "f", "arguments": {"a": 1}}], "tool_calls", False),
        ([{"name": "f", "arguments": '{"a": '}], "length", False),
        ([{"name": "f", "arguments": '{"a": '}], "stop", True),
        ([{"name": "f", "arguments": "{}"}, {"name": "g", "arguments": "{}{}"}], "tool_calls", True),
        ([{"name": "f", "arguments": '"{}"'}], "tool_calls", True),
        ([{"name": "f", "arguments": '{"a": NaN}'}], "tool_calls", True),
        ([{"name": "f", "arguments": ""}], "tool_calls", True),
        ([{"arguments": "{}"}], "tool_calls", True),
        ([], "tool_calls", True),
    ],
)
def test_tool_calls_in_a_non_streamed_message(functions, finish_reason, is_malformed):
    summary = get_message_symptom({"tool_calls": [{"function": function} for function in functions]}, finish_reason)
    assert summary == ("a malformed tool call" if is_malformed else None)


@given(st.dictionaries(st.text(max_size=3), st.text(max_size=5), max_size=3), st.integers(1, 9), st.booleans())
def test_interleaved_tool_call_fragments_are_reassembled(arguments, fragment_size, is_truncated):
    text = json.dumps(arguments)
    texts = [text, text[:-1] if is_truncated else text]
    fragments = [{"index": index, "function": {"name": "f"}} for index in range(2)]
    for start in range(0, len(text), fragment_size):
        for index in range(2):
            fragments.append({"index": index, "function": {"arguments": texts[index][start : start + fragment_size]}})
    parser = ResponseParser(Response(status=200))
    for fragment in fragments:
        parser.parse_event(json.dumps({"choices": [{"delta": {"tool_calls": [fragment]}}]}).encode())
    parser.parse_event(b'{"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}')
    assert bool(find_first_symptom(parser.finish())) == is_truncated


@pytest.mark.parametrize(
    ("first_choice", "expected"),
    [
        ({"text": "fine", "finish_reason": "stop"}, None),
        ({"text": "!" * 9, "finish_reason": "length"}, "nonfinite"),
        ({"text": "truncated"}, "serving_error"),
    ],
)
def test_a_healthy_choice_does_not_hide_a_faulty_one(first_choice, expected):
    parser = ResponseParser(Response(status=200))
    choices = [{"index": 0, **first_choice}, {"index": 1, "text": "fine", "finish_reason": "stop"}]
    parser.parse_event(json.dumps({"choices": choices}).encode())
    symptom = find_first_symptom(parser.finish())
    assert (symptom and symptom.kind) == expected
