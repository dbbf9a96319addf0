"""Chooses the pairs that run next. Snakemake submits only those, so a skipped pair never requests a GPU."""

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.file_records import list_changed_files
from m3gate.checks.judgement import Judgement
from m3gate.config.pairs import PREFLIGHT, PairId
from m3gate.system.outcome import Verdict


class Wave(store.Stored):
    pairs: list[PairId]  # empty if the gate is ready for its verdict


def _is_timing_decided(judgement: Judgement, profile: str) -> bool:
    verdicts = {timing.verdict for timing in judgement.timings if timing.profile == profile and timing.verdict}
    return Verdict.FAIL in verdicts or verdicts == {Verdict.PASS}


def _list_added_pairs(gate: GateContext, judgement: Judgement, pending_pairs: list[PairId]) -> list[PairId]:
    """Sequential mode adds one pair to each profile whose timings are undecided."""
    first_pairs: dict[str, PairId] = {}
    for pair in pending_pairs:
        if not _is_timing_decided(judgement, pair.profile):
            first_pairs.setdefault(pair.profile, pair)
    return list(first_pairs.values())


def plan_next_wave(gate: GateContext, max_pair_count: int) -> Wave:
    """Cheap checks come first: contracts, then the preflight, then the profiles, then any added pairs."""
    from m3gate.checks.aggregation import aggregate, find_stop_reason, load_evaluations  # the Snakefile needs only Wave

    config = gate.config
    evaluations = {
        pair: evaluation
        for pair, evaluation in load_evaluations(gate).items()
        if not list_changed_files(gate.results.get_pair_directory(pair), evaluation.files)
    }
    pending_pairs = [pair for pair in config.list_pairs() if pair not in evaluations]
    # These need no server, and may change what follows.
    if finished_pairs := [pair for pair in pending_pairs if gate.results.get_pair_directory(pair).exists()]:
        return Wave(finished_pairs)

    judgement = aggregate(gate, evaluations)
    if find_stop_reason(config, judgement):
        return Wave([])
    if PREFLIGHT in pending_pairs:
        return Wave([PREFLIGHT])
    required_pairs = [pair for pair in pending_pairs if pair.index < config.pairs]
    if required_pairs and not config.fail_fast:
        return Wave(required_pairs)
    next_pairs = required_pairs or _list_added_pairs(gate, judgement, pending_pairs)
    return Wave(next_pairs[:max_pair_count])
