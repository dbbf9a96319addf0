"""Built-in rule files, and those that users write."""

import json
import os

import pytest

from m3gate.scanning import rule_files
from m3gate.scanning.log_rules import load_rules
from m3gate.system.outcome import InputError
from scan_samples import ERROR_LINE, READY, list_findings
from support import run_cli


def write_rule_file(directory, content):
    path = directory / "rules.yaml"
    path.write_text(content)
    return path


def test_user_rules_extend_the_built_in_rules(scan_log_text, tmp_path):
    path = write_rule_file(tmp_path, "fatal: ['unused', 'flux capacitor']\nharmless: ['the step failed']")
    report = scan_log_text(READY + ERROR_LINE + "the flux capacitor is hot\n", path)
    assert list_findings(report) == [("serving_error", 3, 1)]
    assert report.findings[0].rule_id == "rules.yaml:fatal[1]"


def test_user_suppressions_apply_only_to_their_classes(scan_log_text, tmp_path):
    path = write_rule_file(tmp_path, "minor: ['(?<!main )sidecar']\nrecovered: ['spare took over']")
    lines = ["sidecar failed", "main sidecar failed", "sidecar worker is dead", "worker is dead, spare took over"]
    report = scan_log_text(READY + "\n".join(lines) + "\nERROR spare took over\n", path)
    assert [finding.line for finding in report.findings] == [3, 4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("harmless: ['x*']", "would match every line"),
        ("fatal: ['(x']", "unterminated subpattern"),
        ("fatl: ['x']", "unknown key fatl"),
        ("fatal: x", "Expected `array`"),
        ("- x", "Expected `object`"),
    ],
)
def test_an_invalid_user_rule_file_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=f"rules.yaml: .*{message}"):
        load_rules(write_rule_file(tmp_path, content))


def test_a_new_engine_file_is_found_and_an_edit_invalidates_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(rule_files, "BUILT_IN_RULE_DIRECTORY", tmp_path)
    (tmp_path / "common.yaml").write_text("error: [{id: oops, pattern: oops, match: oops, no_match: ok}]")
    assert [rule.id for rule in rule_files.load_built_in_rules()] == ["common.oops"]
    for pattern in ("panic", "abort"):
        entry = {"id": "crash", "pattern": pattern, "match": pattern, "no_match": "ok"}
        (tmp_path / "new_engine.yaml").write_text(json.dumps({"fatal": [entry]}))
        rules = rule_files.load_built_in_rules()
        assert [(rule.id, rule.pattern) for rule in rules] == [("new_engine.crash", pattern), ("common.oops", "oops")]
        assert rule_files.load_built_in_rules() == rules


def test_a_scan_with_cached_rules_does_not_import_pyyaml(tmp_path):
    (tmp_path / "server.log").write_text(READY)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPROFILEIMPORTTIME": "1"}
    first_scan = run_cli("scan", tmp_path / "server.log", env=environment)
    second_scan = run_cli("scan", tmp_path / "server.log", env=environment)
    assert "yaml.loader" in first_scan.stderr
    assert "yaml.loader" not in second_scan.stderr
    assert second_scan.returncode == 0
