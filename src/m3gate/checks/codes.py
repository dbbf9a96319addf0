"""The stable identifiers of check results. Control flow and users' scripts rely on these, and never on a message."""

from enum import StrEnum


class CheckName(StrEnum):
    """The `stage` of a result in `verdict.json`, and its class name in JUnit."""

    JOB = "job"
    BUILD = "build"
    CONFIG = "config"
    CONTRACTS = "contracts"
    PAIR = "pair"
    SERVING = "serving"
    KERNELS = "kernels"
    MATCHING = "matching"
    LOAD = "load"
    CROSS_SCORING = "cross-scoring"
    TIMING = "timing"


class ReasonCode(StrEnum):
    OK = "ok"

    JOB_FAILED = "job_failed"
    NOT_STARTED = "not_started"
    EVIDENCE_MISSING = "evidence_missing"
    EVIDENCE_INVALID = "evidence_invalid"  # damaged, changed or produced from other inputs
    SETTINGS_UNREADABLE = "settings_unreadable"
    CAPABILITY_MISSING = "capability_missing"
    CHECK_CRASHED = "check_crashed"

    FORCED_ACCEPTANCE = "forced_acceptance"
    CONTRACT_FAILED = "contract_failed"
    CONTRACT_COVERAGE = "contract_coverage"
    SOURCE_UNUSED = "source_unused"
    KERNEL_NOT_CALLED = "kernel_not_called"

    NONFINITE = "nonfinite"
    SERVING_ERROR = "serving_error"
    MACHINE_FAULT = "machine_fault"
    SCAN_INCOMPLETE = "scan_incomplete"

    REQUESTS_DIFFER = "requests_differ"
    NO_MATCHED_REQUEST = "no_matched_request"
    PROMPT_TOKENS_DIFFER = "prompt_tokens_differ"
    SERVER_IDLE = "server_idle"

    SCORING_UNSUPPORTED = "scoring_unsupported"
    PROBE_INCOMPLETE = "probe_incomplete"
    PROBE_NOISY = "probe_noisy"
    LOGPROB_GAP = "logprob_gap"
    LIKELIHOOD_GAP = "likelihood_gap"

    MARGIN_EXCEEDED = "margin_exceeded"
    TIMING_UNDECIDED = "timing_undecided"
    CLIENT_LAG = "client_lag"
    SLOWDOWN = "slowdown"
