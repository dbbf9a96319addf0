"""Classifies log lines. A prefilter finds candidate lines, and Python's `re` confirms each match."""

import functools
import itertools
import re
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import hyperscan

from m3gate.scanning.prefilter import Candidates, Prefilter
from m3gate.scanning.rule_files import Rule, RuleClass, load_built_in_rules, read_user_rules
from m3gate.system.outcome import InputError

# Whether these are findings depends on the server's phase.
PHASE_DEPENDENT_CLASSES = (RuleClass.ERROR, RuleClass.LOSS, RuleClass.TROUBLE)
# In order of priority: a line gets the first of these classes that matches.
PRIMARY_CLASSES = (
    RuleClass.NONFINITE,
    RuleClass.MACHINE,
    RuleClass.FATAL,
    RuleClass.READY,
    RuleClass.STOPPING,
    *PHASE_DEPENDENT_CLASSES,
)
# These are matched independently of PRIMARY_CLASSES, and are never suppressed.
STARTUP_CLASSES = (RuleClass.LAUNCH, RuleClass.STARTING)
LIFECYCLE_CLASSES = (*STARTUP_CLASSES, RuleClass.READY, RuleClass.STOPPING)
# The classes that each class suppresses. Each value must be a suffix of PRIMARY_CLASSES.
SUPPRESSIONS: dict[RuleClass, tuple[RuleClass, ...]] = {
    RuleClass.HARMLESS: PRIMARY_CLASSES,
    RuleClass.AUXILIARY: PHASE_DEPENDENT_CLASSES,
    RuleClass.RECOVERED: (RuleClass.LOSS, RuleClass.TROUBLE),
    RuleClass.MINOR: (RuleClass.TROUBLE,),
}
# A suppression is first searched from this far before its candidate's end, which is faster and usually sufficient.
SUPPRESSION_LOOKBACK_BYTES = 24
SEEK_GROUP = re.compile(r"\(\?P<seek>((?:\\.|[^()\\])+)\)")
IGNORE_CASE_FLAG = "(?i)"


class ContentType(Enum):
    """Content that log rules cannot classify."""

    WIDE_CHARACTERS = auto()  # UTF-16 or UTF-32
    CAPTURE = auto()  # responses, benchmark results or metrics


# The prefilter's result is final for these patterns.
CONTENT_PATTERNS = {
    rb"\x00[eaotEAOT]\x00[ -~]\x00|\x00{3}[eaotEAOT]\x00{3}": ContentType.WIDE_CHARACTERS,
    rb'"(choices|total_input_tokens|aiperf_version|x_request_id|body_sha256|infmax_model_prefix)" ?:': (
        ContentType.CAPTURE
    ),
    rb'(^|[^"])HTTP/(1\.[01]|2|3) \d\d\d': ContentType.CAPTURE,
    rb'^(data: ?[{\[]|\{ ?"(error|object)"|> (GET|POST) /|# (HELP|TYPE) )': ContentType.CAPTURE,
    rb"(vllm:|sglang:|trtllm_)\w+_total[{ ]|^(vllm:|sglang:)\w+[{ ]|http_requests_total\{": ContentType.CAPTURE,
}


class RuleMatch(NamedTuple):
    rule: Rule
    offset: int  # of the rule's `seek` group, or of the whole match if it has none


def _get_prefilter_pattern(rule: Rule) -> bytes:
    """Uses only the `seek` group if there is one, since common words and long patterns make Hyperscan slow."""
    seek_group = SEEK_GROUP.search(rule.pattern)
    if not seek_group:
        return rule.pattern.encode()
    flag = IGNORE_CASE_FLAG if rule.pattern.startswith(IGNORE_CASE_FLAG) else ""
    return (flag + seek_group[1]).encode()


@functools.cache
def _compile_pattern(pattern: str) -> re.Pattern[bytes]:
    """Patterns are compiled on first use, because most rules never have a candidate."""
    return re.compile(pattern.encode())


def _find_first_match(line: bytes, rules: Iterable[Rule]) -> RuleMatch | None:
    for rule in rules:
        if match := _compile_pattern(rule.pattern).search(line):
            return RuleMatch(rule, match.start(match.re.groupindex.get("seek", 0)))
    return None


class RuleGroup:
    """The rules of `classes`, in that order, and their prefilter. `extra_patterns` are indexed after the rules."""

    def __init__(self, rules: list[Rule], classes: Iterable[RuleClass], extra_patterns: Iterable[bytes] = ()) -> None:
        self.rules = [rule for rule_class in classes for rule in rules if rule.rule_class is rule_class]
        self.prefilter = Prefilter([*map(_get_prefilter_pattern, self.rules), *extra_patterns])


class RuleSet:
    """Candidates refer to patterns by index: the primary rules, then CONTENT_PATTERNS, then the start-up rules."""

    def __init__(self, rules: list[Rule]) -> None:
        # Each pattern slows the pass over the whole log, so only the primary group is used for it. Suppressions occur
        # in nearly every line, so they are searched in single lines. Start-up rules matter in few parts of a log.
        self.primary = RuleGroup(rules, PRIMARY_CLASSES, CONTENT_PATTERNS)
        self.suppressions = RuleGroup(rules, SUPPRESSIONS)
        self.startup = RuleGroup(rules, STARTUP_CLASSES)
        self._content_types = dict(enumerate(CONTENT_PATTERNS.values(), len(self.primary.rules)))
        self._first_startup_index = len(self.primary.rules) + len(CONTENT_PATTERNS)

    def find_candidates(self, text: bytes | bytearray) -> Candidates:
        """Returns the candidates of the primary rules and of CONTENT_PATTERNS."""
        return self.primary.prefilter.find_candidates(text)

    def add_startup_candidates(self, text: bytes | bytearray, candidates: Candidates) -> Candidates:
        startup_candidates = [
            (end, self._first_startup_index + index) for end, index in self.startup.prefilter.find_candidates(text)
        ]
        return sorted(candidates + startup_candidates)

    def get_content_types(self, candidates: Candidates) -> set[ContentType]:
        return {self._content_types[index] for _, index in candidates if index in self._content_types}

    def has_capture(self, text: bytes) -> bool:
        """Whether `text` appears to contain a response, a benchmark result or metrics."""
        return ContentType.CAPTURE in self.get_content_types(self.find_candidates(text))

    def _confirm_suppression(self, line: bytes | bytearray, rule_class: RuleClass, candidates: Candidates) -> bool:
        rejected_indices = set()
        for end, index in candidates:
            rule = self.suppressions.rules[index]
            if rule_class in SUPPRESSIONS[rule.rule_class] and index not in rejected_indices:
                pattern = _compile_pattern(rule.pattern)
                if pattern.search(line, max(end - SUPPRESSION_LOOKBACK_BYTES, 0)) or pattern.search(line):
                    return True
                rejected_indices.add(index)
        return False

    def is_suppressed(self, line: bytes | bytearray, rule_class: RuleClass) -> bool:
        return self._confirm_suppression(line, rule_class, self.suppressions.prefilter.find_candidates(line))

    def is_harmless(self, line: bytes | bytearray) -> bool:
        """Only a `harmless` rule suppresses the class with the highest priority."""
        return self.is_suppressed(line, PRIMARY_CLASSES[0])

    def _match_primary_rules(self, line: bytes, rules: list[Rule]) -> RuleMatch | None:
        candidates = self.suppressions.prefilter.find_candidates(line)
        # If one class is suppressed, so is every class with a lower priority.
        active_rules = itertools.takewhile(
            lambda rule: not self._confirm_suppression(line, rule.rule_class, candidates), rules
        )
        return _find_first_match(line, active_rules)

    def classify_line(self, line: bytes, pattern_indices: Iterable[int]) -> list[RuleMatch]:
        """Confirms the candidate rules. Returns at most one start-up match, followed by at most one primary match."""
        primary_rules = []
        startup_rules = []
        for index in sorted(pattern_indices):
            if index < len(self.primary.rules):
                primary_rules.append(self.primary.rules[index])
            elif index >= self._first_startup_index:
                startup_rules.append(self.startup.rules[index - self._first_startup_index])
        matches = []
        if startup_rules and (match := _find_first_match(line, startup_rules)):
            matches.append(match)
        if primary_rules and (match := self._match_primary_rules(line, primary_rules)):
            matches.append(match)
        return matches


@functools.cache
def load_rules(*user_rule_paths: Path) -> RuleSet:
    """Returns the built-in rules, followed by those in `user_rule_paths`."""
    rules = load_built_in_rules()
    for path in user_rule_paths:
        rules += read_user_rules(path)
    try:
        return RuleSet(rules)
    except hyperscan.error as error:
        raise InputError(f"{', '.join(map(str, user_rule_paths))}: {error}") from error
