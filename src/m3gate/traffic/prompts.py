"""Reconstructs a stream's chat messages from a plan, turn by turn."""

import hashlib
import itertools
from array import array
from typing import Any

import msgspec

from m3gate.traffic.model import Plan, Turn


def build_session_marker(plan: Plan, lane_index: int, session_index: int) -> str:
    """Returns a prefix that is unique to one replay of a trace, so that it cannot hit another's prefix cache."""
    trace_id = plan.get_trace(lane_index, session_index).trace_id
    digest = hashlib.sha256(f"{plan.seed}/{lane_index}.{session_index}/{trace_id}".encode()).hexdigest()
    return f"[rid:{digest[:12]}]\n\n"


class RoleSpans:
    """The chat role of each block of a prompt. A reused block keeps its role."""

    def __init__(self) -> None:
        self.spans: list[tuple[str, int]] = []  # each message's role and exclusive end index, in blocks

    def advance(self, turn: Turn) -> None:
        self._truncate(turn.reused_block_count)
        opening_role = "assistant" if turn.reused_block_count else "system"
        self._extend(opening_role, turn.reused_block_count + turn.opening_block_count)
        self._extend("user", turn.block_count)

    def _truncate(self, block_count: int) -> None:
        role = None
        while self.spans and self.spans[-1][1] >= block_count:
            role, _ = self.spans.pop()
        if role and block_count:
            self.spans.append((role, block_count))

    def _extend(self, role: str, end_index: int) -> None:
        last_role, last_end_index = self.spans[-1] if self.spans else (None, 0)
        if end_index <= last_end_index:
            return
        if role == last_role:
            self.spans.pop()
        self.spans.append((role, end_index))

    @property
    def ends_with_user(self) -> bool:
        return bool(self.spans) and self.spans[-1][0] == "user"


def _escape_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


class _BlockCache(dict[int, bytes]):
    """The text of blocks by pool offset. It is a dict so that a hit runs no Python code."""

    def __init__(self, pool: "TokenPool", block_size: int) -> None:
        self._pool = pool
        self._block_size = block_size

    def __missing__(self, offset: int) -> bytes:
        self[offset] = self._pool.get_escaped_text(offset, self._block_size)
        return self[offset]


class TokenPool:
    """A plan's token pool. It returns JSON-escaped text, so that building a long prompt is only a concatenation."""

    def __init__(self, tokens: list[str]) -> None:
        self._text = "".join(tokens)
        self._character_offsets = [0, *itertools.accumulate(map(len, tokens))]
        self._block_caches: dict[int, _BlockCache] = {}

    def get_escaped_text(self, offset: int, token_count: int) -> bytes:
        start = self._character_offsets[offset]
        end = self._character_offsets[offset + token_count]
        return _escape_json(self._text[start:end])

    def get_block_cache(self, block_size: int) -> _BlockCache:
        if block_size not in self._block_caches:
            self._block_caches[block_size] = _BlockCache(self, block_size)
        return self._block_caches[block_size]


class Conversation:
    """The current prompt of one stream. `marker` is prepended to the first user message."""

    def __init__(self, pool: TokenPool, block_size: int, marker: str) -> None:
        self._pool = pool
        self._block_cache = pool.get_block_cache(block_size)
        self._marker = _escape_json(marker)
        self._roles = RoleSpans()
        self._block_offsets = array("H")  # two bytes for each block, instead of its text

    def advance(self, turn: Turn) -> None:
        self._roles.advance(turn)
        self._block_offsets[turn.reused_block_count :] = array("H", turn.new_block_offsets)

    def build_messages(self, turn: Turn) -> list[dict[str, Any]]:
        """Returns the prompt of `turn`, the last argument of `advance`. Each `content` is already encoded as JSON."""
        get_block = self._block_cache.__getitem__
        fragments_by_message = []
        start_index = 0
        for role, end_index in self._roles.spans:
            fragments_by_message.append((role, list(map(get_block, self._block_offsets[start_index:end_index]))))
            start_index = end_index
        if not self._roles.ends_with_user:
            fragments_by_message.append(("user", []))
        user_fragments = [fragments for role, fragments in fragments_by_message if role == "user"]
        user_fragments[0].insert(0, self._marker)
        user_fragments[-1].append(self._pool.get_escaped_text(turn.tail_start, turn.tail_tokens))
        return [
            {"role": role, "content": msgspec.Raw(b"".join([b'"', *fragments, b'"']))}
            for role, fragments in fragments_by_message
        ]
