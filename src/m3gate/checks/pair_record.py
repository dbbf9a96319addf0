"""`pair.json`: what a finished pair stores beside its two run directories."""

from typing import Any

import msgspec

from m3gate.artifacts import store


class Sample(msgspec.Struct):
    """One request of a probe."""

    batch: str
    request: int
    prompt_tokens: int
    cached_tokens: int
    decoding_s: tuple[float, float]  # the times of its first and its last token
    token_ids: list[int]
    logprobs: list[float]  # empty if the server returns none
    baseline_logprobs: list[float] | None = None


class PairRecord(store.Stored):
    order: list[str] = []  # the arms, in the order in which they ran
    samples: dict[str, list[Sample]] = {}  # by arm
    unscorable_arms: list[str] = msgspec.field(default_factory=list, name="cannot_score")
    scoring_error: str | None = None  # why the tokens were not scored
    retried_starts: list[str] = []  # servers whose first start timed out
    evidence: dict[str, dict[str, Any]] = {}  # what `Check.collect` returned, by check and then by arm
