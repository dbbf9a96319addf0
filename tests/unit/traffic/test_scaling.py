"""Scaled traces, and the prompts that are reconstructed from them."""

import json
import os

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.traffic.prompts import Conversation, TokenPool
from m3gate.traffic.scaling import ScalingOptions, scale_trace
from m3gate.traffic.synthetic import generate_filler_text
from m3gate.traffic.tokenizer import POOL_TOKENS
from m3gate.traffic.traces import Trace, read_traces
from support import SHARED, needs_shared, request

POOL = TokenPool(list(generate_filler_text(0, 2000)[:POOL_TOKENS].ljust(POOL_TOKENS)))  # one character for each token
BLOCK_SIZE = 64
MARKER = "[rid:0123456789ab]\n\n"


def build_options(context_limit):
    return ScalingOptions(context_limit, output_limit=64, pool_token_count=POOL_TOKENS, seed=0)


def scale_requests(requests, context_limit=1 << 20, **trace_fields):
    trace = msgspec.convert({"id": "t", "requests": requests, **trace_fields}, Trace)
    return scale_trace(trace, build_options(context_limit))


def generate_prompts(trace, stream_index=0):
    conversation = Conversation(POOL, trace.block_size, MARKER)
    for turn in trace.streams[stream_index]:
        conversation.advance(turn)
        yield turn, json.loads(msgspec.json.encode(conversation.build_messages(turn)))


def join_contents(messages):
    return "".join(message["content"] for message in messages).replace(MARKER, "")


def assert_prompts_fit(trace, context_limit):
    """Counts tokens as the tiny model's chat template does."""
    for stream_index in range(len(trace.streams)):
        for turn, messages in generate_prompts(trace, stream_index):
            prompt_tokens = 12 + sum(len(f"{message['role']}: {message['content']}\n") for message in messages)
            assert prompt_tokens + turn.max_tokens <= context_limit


def assert_prompts_match_requests(prompts, requests):
    previous_ids = []
    previous_text = ""
    for turn, messages in prompts:
        recorded = requests[int(turn.start_s)]
        text = join_contents(messages)
        shared_block_count = len(os.path.commonprefix([previous_ids, recorded["hash_ids"]]))
        assert len(text) - recorded["in"] in (0, 1)  # one extra token if the user message would be empty
        assert len(os.path.commonprefix([previous_text, text])) // BLOCK_SIZE == shared_block_count
        roles = [message["role"] for message in messages]
        assert roles[-1] == "user"
        assert "system" not in roles[1:]
        assert messages[roles.index("user")]["content"].startswith(MARKER)
        previous_ids = recorded["hash_ids"]
        previous_text = text


@st.composite
def conversations(draw):
    block_ids = []
    requests = []
    for turn_index in range(draw(st.integers(1, 8))):
        reused_ids = block_ids[: draw(st.integers(0, len(block_ids) + 20))]
        block_ids = reused_ids + [1000 * turn_index + index for index in range(draw(st.integers(0, 40)))]
        requests.append(request(turn_index, block_ids, tail=draw(st.integers(0, 63)), out=draw(st.integers(0, 900))))
    return requests


@given(conversations(), st.integers(0, 3000))
def test_prompts_have_the_recorded_sizes_and_prefixes(requests, system_tokens):
    trace = scale_requests(requests, system_tokens=system_tokens)
    assert sorted(turn.start_s for stream in trace.streams for turn in stream) == [
        recorded["t"] for recorded in requests
    ]
    for stream_index in range(len(trace.streams)):
        assert_prompts_match_requests(generate_prompts(trace, stream_index), requests)


@given(conversations(), st.integers(256, 4096))
def test_scaled_prompts_fit_the_context_limit(requests, context_limit):
    assert_prompts_fit(scale_requests(requests, context_limit), context_limit)


@needs_shared
@pytest.mark.parametrize("context_limit", [512, 2048, 32768])
def test_real_traces_fit_the_context_limit(context_limit):
    for _, trace in read_traces([SHARED / "traces"]):
        assert_prompts_fit(scale_trace(trace, build_options(context_limit)), context_limit)


def test_assistant_message_has_the_recorded_output_length():
    requests = [request(0, range(5), out=100), request(1, range(9), tail=3)]
    _, messages = list(generate_prompts(scale_requests(requests, system_tokens=70)))[1]
    sizes = [(message["role"], len(message["content"].replace(MARKER, ""))) for message in messages]
    assert sizes == [("system", 128), ("user", 192), ("assistant", 128), ("user", 131)]


def test_scaling_preserves_the_prefix_reuse_rate():
    requests = [request(0, range(1000)), request(1, [*range(750), *range(2000, 2250)])]
    second_turn = scale_requests(requests, context_limit=8192).streams[0][1]
    assert second_turn.reused_block_count / second_turn.block_count == pytest.approx(0.75, abs=0.01)


def test_block_ids_are_shared_between_traces_only_in_global_scope():
    def build_first_prompt(trace_id, scope):
        _, messages = next(generate_prompts(scale_requests([request(0, [1, 2])], id=trace_id, hash_id_scope=scope)))
        return join_contents(messages)

    assert build_first_prompt("a", "global") == build_first_prompt("b", "global")
    assert build_first_prompt("a", "local") != build_first_prompt("b", "local")


def test_subagent_is_spawned_and_joined_at_the_recorded_turns():
    def build_subagent(start_s, **fields):
        return {"type": "subagent", "t": start_s, "agent_id": str(start_s), "requests": [request(0, [7])], **fields}

    entries = [
        build_subagent(0),  # dropped, since no request precedes it
        request(0, [1], api_time=2),
        build_subagent(3, duration_ms=4000),
        request(5, [1]),
        request(8, [1]),
    ]
    main_turns, subagent_turns = scale_requests(entries).streams
    assert [turn.pause_s for turn in main_turns] == [0, 3, 3]
    assert [turn.spawns for turn in main_turns] == [[1], [], []]
    assert [turn.dependencies for turn in main_turns] == [[], [], [(1, 1)]]
    assert subagent_turns[0].start_s == 3
    assert subagent_turns[0].pause_s == 1


def test_interleaved_agents_become_separate_streams():
    main = [request(0, [1, 2], api_time=1), request(4, [1, 2, 3, 4], api_time=1), request(9, [1, 2, 3, 7])]
    fork = [request(4.5, [1, 2, 5], api_time=1), request(6, [1, 2, 5, 6], api_time=1)]
    other_model = [request(2, [1, 2, 9], api_time=1, model="small")]
    trace = scale_requests(sorted(main + fork + other_model, key=lambda entry: entry["t"]))
    assert [[turn.start_s for turn in stream] for stream in trace.streams] == [[0, 4, 9], [2], [4.5, 6]]
    assert [(turn.spawns, turn.forks) for turn in trace.streams[0][:2]] == [([1], []), ([], [2])]
