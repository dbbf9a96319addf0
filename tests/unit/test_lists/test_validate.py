import pytest

from m3gate.bundle import CONFIGS
from m3gate.system.outcome import InputError
from m3gate.test_lists.validate import read_valid_entries, validate_list
from support import SHARED, needs_shared, run_cli, run_cli_json


def test_duplicates_are_found_in_a_file_with_bom_and_crlf(tmp_path):
    lines = ["a SKIP", "full:H100/a SKIP", "full:H100/b SKIP", "full:B200/b SKIP", "b XFAIL", "c SKIP"]
    path = tmp_path / "waives.txt"
    path.write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    status, result = run_cli_json("lists", path)
    assert (status, result["files"][0]["entries"]) == (1, 6)
    assert [problem["line"] for problem in result["files"][0]["duplicates"]] == [2, 5]


def test_entries_are_resolved_without_importing_sources(tmp_path):
    (tmp_path / "base.py").write_text("class Base:\n    def test_old(self): ...")
    (tmp_path / "t.py").write_text("raise SystemExit\nclass TestA(base.Base): ...\nif True:\n    def test_b(): ...")
    tests = ["t.py::TestA::test_old[1]", "t.py::test_b", "t.py::TestA::test_gone", "gone.py::test_b"]
    path = tmp_path / "l0.yml"
    path.write_text("l0:\n- tests:\n" + "".join(f"  - {test}\n" for test in tests))
    assert [problem.line_number for problem in validate_list(path, tmp_path).unknown] == [5, 6]


def test_multinode_case_entries_are_parsed(tmp_path):
    entries = "- case: t.py::a TIMEOUT (5)\n  launch: {nodes: 4}\n- case: t.py::b\n- case: t.py::a\n"
    path = tmp_path / "multinode.yml"
    path.write_text("defaults: {launch: {nodes: 2}}\ntests:\n" + entries)
    report = validate_list(path)
    assert (report.entry_count, [problem.line_number for problem in report.problems]) == (3, [6])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("junit.xml", '<?xml version="1.0"?><testsuites/>'),
        ("result.json", '{"tests": ["t.py::a"]}'),
        ("wide.txt", "t\0.\0p\0y\0"),
        ("config.yml", "arms: {baseline: {}}"),
        ("no_case.yml", "tests:\n- launch: {nodes: 4}"),
        ("scalar.yml", "tests: all"),
    ],
)
def test_file_of_another_format_is_rejected(tmp_path, name, content):
    path = tmp_path / name
    path.write_text(content)
    with pytest.raises(InputError, match=name):
        validate_list(path)


@pytest.mark.parametrize("line", ["Run the tests.", "numpy==2.0", "numpy", "pair,arm,value", "https://x/y", "key: 1"])
def test_text_that_names_no_test_is_malformed(tmp_path, line):
    path = tmp_path / "list.txt"
    path.write_text(f'unittest/a -k "b c"\nsparse_decode\nt.py::a[b c]\n{line}\n')
    assert [problem.line_number for problem in validate_list(path).malformed] == [4]


@needs_shared
def test_upstream_lists_are_valid():
    status, result = run_cli_json(
        "lists", *(SHARED / "trtllm" / name for name in ("waives.txt", "l0_b200_m3.yml", "l0_gb10.yml"))
    )
    assert (status, [file["entries"] for file in result["files"]]) == (0, [267, 4, 11])


def test_bundled_lists_are_valid_and_name_the_same_cases():
    lists = sorted(CONFIGS.glob("l0_*.yml"))
    assert run_cli("lists", CONFIGS / "waives.txt", *lists).returncode == 0
    blackwell_names, hopper_names = ([entry.name for entry in read_valid_entries(path)] for path in lists)
    assert blackwell_names == hopper_names
