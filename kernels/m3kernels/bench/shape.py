"""The sizes of one benchmark step, from a shape's text or from a file of recorded calls."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from ..implementations import SERVING_OPS

MAX_DECODE_Q_LEN = 32
FLAGS = ("bf16", "bf16_index", "overlap", "wide", "ragged", "mixed", "producer")
SHAPE_PATTERN = re.compile(rf"([1-9]\d*)/([1-9]\d*),([1-9]\d*),([1-9]\d*),([1-9]\d*)((?:,(?:{'|'.join(FLAGS)}))*)")
# The head counts of one tensor-parallel rank of eight.
RECORDED_HEADS = 8
RECORDED_KV_HEADS = 1


@dataclass(frozen=True)
class Shape:
    text: str
    heads: int
    kv_heads: int
    q_lens: tuple[int, ...]
    lengths: tuple[int, ...]  # sequence lengths, including the new tokens
    flags: frozenset[str]
    weight: float | None = None  # the number of calls that a recorded shape represents

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := SHAPE_PATTERN.fullmatch(text)):
            raise ValueError(f"{text!r} is not HEADS/KV_HEADS,BATCH,Q_LEN,CONTEXT, then any of {', '.join(FLAGS)}")
        heads, kv_heads, request_count, q_len, context_len = map(int, match.groups()[:5])
        if heads % kv_heads or q_len > context_len:
            raise ValueError(f"{text!r}: HEADS must be a multiple of KV_HEADS, and Q_LEN at most CONTEXT")
        flags = frozenset(match[6].split(",")[1:])
        other_q_len = 1 if "mixed" in flags else q_len
        q_lens = (other_q_len,) * (request_count - 1) + (q_len,)
        length_multipliers = range(1, request_count + 1) if "ragged" in flags else [request_count] * request_count
        lengths = tuple(max(context_len * multiplier // request_count, q_len) for multiplier in length_multipliers)
        return cls(text, heads, kv_heads, q_lens, lengths, flags)

    @property
    def is_decode(self) -> bool:
        return max(self.q_lens) <= MAX_DECODE_Q_LEN and "mixed" not in self.flags and self.weight is None

    @property
    def is_producer(self) -> bool:
        return "producer" in self.flags

    @property
    def ops(self) -> tuple[str, ...]:
        return ("fp8_horizontal",) if self.is_producer else SERVING_OPS

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if "bf16" in self.flags else torch.float8_e4m3fn

    @property
    def index_dtype(self) -> torch.dtype:
        return torch.bfloat16 if "bf16_index" in self.flags else self.dtype


def _get_lengths(record: dict[str, Any], key: str, minimum: int) -> tuple[int, ...]:
    lengths = record.get(key)
    if not (
        isinstance(lengths, list) and lengths and all(type(length) is int and length >= minimum for length in lengths)
    ):
        raise ValueError(f"{key} must be a list of one or more integers, each at least {minimum}")
    return tuple(lengths)


def _parse_record(line: str) -> Shape:
    record = json.loads(line)
    if not isinstance(record, dict):
        raise ValueError("expected a JSON object")
    q_lens = _get_lengths(record, "query_lens", 1)
    prefix_lens = _get_lengths(record, "prefix_lens", 0)
    if len(q_lens) != len(prefix_lens):
        raise ValueError(f"query_lens has {len(q_lens)} items, but prefix_lens has {len(prefix_lens)}")
    weight = record.get("weight", 1)
    if type(weight) not in (int, float) or not 0 < weight < math.inf:
        raise ValueError(f"weight must be a positive number, not {weight!r}")
    lengths = tuple(q_len + prefix_len for q_len, prefix_len in zip(q_lens, prefix_lens, strict=True))
    text = f"{sum(q_lens)} on {sum(prefix_lens)}, batch {len(q_lens)}"
    return Shape(text, RECORDED_HEADS, RECORDED_KV_HEADS, q_lens, lengths, frozenset({"overlap"}), weight)


def read_recorded_shapes(path: Path) -> list[Shape]:
    """Each line is one prefill call, with `query_lens` and `prefix_lens` for its requests, and a `weight`."""
    shapes = []
    for line_number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
        try:
            if line.strip():
                shapes.append(_parse_record(line))
        except ValueError as error:
            raise ValueError(f"{path}:{line_number}: {error}") from error
    if not shapes:
        raise ValueError(f"{path} contains no shapes")
    return shapes
