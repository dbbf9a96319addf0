"""The response parser."""

import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from m3gate.client.response import Response, ResponseParser


@given(st.lists(st.text(max_size=5), max_size=6), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 40))
def test_packet_boundaries_do_not_change_the_response(texts, newline, packet_size):
    events = [json.dumps({"choices": [{"delta": {"content": text}}]}, ensure_ascii=False) for text in texts]
    stream = "".join(f"data: {event}{newline}{newline}" for event in [*events, "[DONE]"]).encode()
    parser = ResponseParser(Response())
    for start in range(0, len(stream), packet_size):
        parser.feed(stream[start : start + packet_size])
    assert parser.finish() == Response(text="".join(texts), done=True)


def test_stored_keys_are_stable():
    stored = {"stop_matched": "a", "unfinished_choices": 1, "tool_calls": True, "exact_tokens": 2, "usage_asked": True}
    response = Response(
        matched_stop="a", unfinished_choice_count=1, has_tool_calls=True, forced_token_count=2, usage_requested=True
    )
    assert msgspec.to_builtins(response) == stored
