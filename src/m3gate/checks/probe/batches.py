"""The three batches of a probe, and the types that its steps share."""

import itertools
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from m3gate.checks.codes import ReasonCode
from m3gate.checks.pair_record import Sample
from m3gate.system.outcome import Verdict


class Batch(StrEnum):
    LONG = "long"  # every prompt exceeds the selection horizon
    MIXED = "mixed"  # prompt lengths on both sides of it
    CACHED = "cached"  # follow-ups to the long requests, which reuse cache blocks that decoding wrote


@dataclass
class Sequence:
    """Tokens that the baseline scores in one prefill. A follow-up extends the request that it follows."""

    tokens: list[int]
    samples: list[Sample]


class Outcome(NamedTuple):
    verdict: Verdict
    code: ReasonCode
    detail: str


def select_batch(samples: list[Sample], batch: Batch) -> list[Sample]:
    return [sample for sample in samples if sample.batch == batch]


def were_decoded_together(samples: list[Sample]) -> bool:
    """A request that is alone in its steps cannot show a fault in the strides between tokens."""
    intervals = sorted(sample.decoding_s for sample in samples)
    return any(next_start < end for (_, end), (next_start, _) in itertools.pairwise(intervals))
