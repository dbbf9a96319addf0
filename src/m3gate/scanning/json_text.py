"""Finds where JSON documents end in text that is read line by line."""

import json
import re
from typing import Any, NamedTuple

from m3gate.scanning.documents import MAX_DOCUMENT_BYTES
from m3gate.system.bounded_input import describe_size
from m3gate.system.outcome import InputError

JSON_START = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([{\]]|$))')
STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
DECODER = json.JSONDecoder()


class Document(NamedTuple):
    line_number: int
    text: str
    value: Any
    error: str | None = None  # why `text` is not JSON


def _count_open_brackets(text: str) -> int:
    syntax = STRING.sub("", text)
    return syntax.count("{") + syntax.count("[") - syntax.count("}") - syntax.count("]")


class JsonSplitter:
    """Takes a line that starts with JSON, and each later line while `is_open`."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._lines: list[str] = []
        self._first_line_number = 0
        self._depth = 0
        self._size = 0

    @property
    def is_open(self) -> bool:
        return bool(self._lines)

    def add_line(self, line_number: int, text: str) -> tuple[list[Document], str]:
        """Returns the documents that end in this line, and the text after them."""
        if not self.is_open:
            return self._split_documents(line_number, text, may_continue=True)
        self._lines.append(text)
        self._size += len(text)
        if self._size > MAX_DOCUMENT_BYTES:
            location = f"{self._file_name}:{self._first_line_number}"
            raise InputError(f"{location}: the JSON document exceeds the limit of {describe_size(MAX_DOCUMENT_BYTES)}")
        self._depth += _count_open_brackets(text)
        if self._depth > 0:
            return [], ""
        return self.close()

    def close(self) -> tuple[list[Document], str]:
        """Parses the buffered lines, whether or not they are complete. Returns the same as `add_line`."""
        text = "\n".join(self._lines)
        self._lines = []
        return self._split_documents(self._first_line_number, text, may_continue=False)

    def _split_documents(self, line_number: int, text: str, may_continue: bool) -> tuple[list[Document], str]:
        documents = []
        start = 0
        while match := JSON_START.match(text, start):
            start = match.start(1)
            try:
                value, end = DECODER.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                reached_end = isinstance(error, json.JSONDecodeError) and not text[error.pos :].strip()
                if may_continue and reached_end:
                    self._open_document(line_number, text[start:])
                else:
                    documents.append(Document(line_number, text[start:], None, str(error)))
                return documents, ""
            documents.append(Document(line_number, text[start:end], value))
            start = end
        return documents, text[start:]

    def _open_document(self, line_number: int, text: str) -> None:
        self._lines = [text]
        self._first_line_number = line_number
        self._depth = _count_open_brackets(text)
        self._size = len(text)
