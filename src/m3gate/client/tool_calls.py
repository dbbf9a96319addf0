"""Reassembles the tool calls of a response from their fragments, and validates them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

EXCERPT_CHARACTERS = 200


class FunctionFragment(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class ToolCallFragment(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: FunctionFragment | None = None


@dataclass
class _ToolCall:
    name: str = ""
    argument_parts: list[str] = field(default_factory=list)


class ToolCallAssembler:
    """Accumulates the tool calls of one choice."""

    def __init__(self) -> None:
        self._calls: dict[int | str, _ToolCall] = defaultdict(_ToolCall)
        self._last_key: int | str = 0

    def add_fragments(self, fragments: list[ToolCallFragment], is_delta: bool) -> None:
        """In a stream, `index` or `id` identifies the call that a fragment continues. Otherwise each is a call."""
        for list_index, fragment in enumerate(fragments):
            if not is_delta:
                self._last_key = list_index
            elif fragment.index is not None:
                self._last_key = fragment.index
            elif fragment.id:
                self._last_key = fragment.id
            call = self._calls[self._last_key]
            function = fragment.function or FunctionFragment()
            call.name += function.name or ""
            if isinstance(function.arguments, dict):
                call.argument_parts.append(msgspec.json.encode(function.arguments).decode())
            elif function.arguments:
                call.argument_parts.append(function.arguments)

    def find_error(self) -> str | None:
        """Describes the first call that a client could not execute."""
        for call in self._calls.values():
            if not call.name.strip():
                return "a call has no function name"
            arguments = "".join(call.argument_parts)
            try:
                msgspec.json.decode(arguments, type=dict)
            except (msgspec.DecodeError, RecursionError):
                return f"the arguments of {call.name} are not a JSON object: {arguments[:EXCERPT_CHARACTERS]}"
        return None
