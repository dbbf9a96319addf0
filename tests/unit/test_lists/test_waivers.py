import pytest

from m3gate.kernel_runner.contracts import CaseResult, CaseStatus, ContractReport
from m3gate.system.outcome import InputError
from m3gate.test_lists.waivers import apply_waivers, read_waivers

UNREADABLE_EXPIRY_DATES = [
    *("until 1/2/2027", "until March", "until", "until 2027-02-30", "until 2027-1-5", "until 2999-01-011"),
    *("expires next week", "valid through 2020-01-01", "remove by Jan 5, 2020", "until 2999-01-01, until 2020-01-01"),
]


@pytest.mark.parametrize(
    ("line", "status", "state"),
    [
        ("sparse_decode[a] SKIP (r)", "waived", "still fails"),
        ("full:H200/mine::sparse_decode XFAIL (until 2999-01-01: r)", "waived", "still fails"),
        ("sparse_decode[a] SKIP (until 2020-01-01: r)", "failed", "has expired"),
        ("sparse_decode[b] SKIP (r)", "failed", "has begun to pass"),
        ("full:B200/sparse_decode[a] SKIP", "failed", None),
        ("vllm::sparse_decode[a] SKIP", "failed", None),
        ("sparse SKIP", "failed", None),
    ],
)
def test_waiver_applies_only_to_matching_cases(tmp_path, line, status, state):
    path = tmp_path / "waives.txt"
    path.write_text(line)
    cases = [
        CaseResult("sparse_decode[a]", "sparse_decode", CaseStatus.FAILED, "", 0),
        CaseResult("sparse_decode[b]", "sparse_decode", CaseStatus.PASSED, "", 0),
    ]
    report = ContractReport("mine", "NVIDIA H200", cases)
    assert [use.state for use in apply_waivers(report, read_waivers([path]))] == ([state] if state else [])
    assert cases[0].status == status
    assert report.verdict.name == ("PASS" if status == "waived" else "FAIL")


@pytest.mark.parametrize(
    "line", ["a", "a skip", "a SKIP # until 2020-01-01", *(f"a SKIP ({text})" for text in UNREADABLE_EXPIRY_DATES)]
)
def test_ambiguous_waiver_is_rejected(tmp_path, line):
    path = tmp_path / "waives.txt"
    path.write_text(line)
    with pytest.raises(InputError, match=r"waives\.txt:1: "):
        read_waivers([path])
