"""A user's package adds a check through an entry point. The check is the example of docs/extending.md."""

import os
import re

import pytest

from m3gate import tables
from m3gate.checks import registry
from m3gate.checks.base import Check
from m3gate.engines.base import Capability
from m3gate.system.outcome import InputError
from support import ROOT


def install_check(directory, source, entry_point):
    metadata_directory = directory / "my_checks-1.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: my-checks\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(f"[m3gate.checks]\nmine = {entry_point}\n")
    (directory / "my_checks.py").write_text(source)


@pytest.mark.workflow
def test_an_installed_check_reruns_a_pass_and_can_fail_the_gate(gate):
    example = re.search(r"```python\n# my_checks.py\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
    site = gate.directory / "site"
    site.mkdir()
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", str(site))])}
    for arm in gate.config["arms"].values():
        arm["env"]["PYTHONPATH"] = ""  # so that only the check's registration changes the keys
    gate.configure(pairs=1)
    gate.inject_fault("candidate", "short_context")
    assert gate.run(env=env)[0] == 0

    install_check(site, example, "my_checks:ContextLimitCheck")
    status, result = gate.run(env=env)
    assert status == 1
    assert result["reasons"] == ["context-limit, load-0: the limit went from 100000 to 50000 tokens"]
    assert "context_shrank" in set(tables.load(gate.results)["checks"].code)


class CrashingCheck(Check):
    name = "mine"

    def evaluate_pair(self, pair, recorder):
        raise KeyError("a bug")


class DemandingCheck(Check):
    name = "mine"
    required_capabilities = frozenset({Capability.NAN_COUNTER})


class EmptyCheck(Check):
    name = "mine"

    async def collect(self, server):
        return None


@pytest.mark.parametrize(
    ("check_type", "code"),
    [(CrashingCheck, "check_crashed"), (DemandingCheck, "capability_missing"), (EmptyCheck, "evidence_missing")],
)
def test_a_check_that_cannot_run_is_inconclusive(gate, monkeypatch, check_type, code):
    monkeypatch.setattr(registry, "_load_installed_checks", lambda: [check_type])
    judgement = gate.run_pair("load")
    assert judgement.verdict == "INCONCLUSIVE"
    assert [check.code for check in judgement.checks if check.stage == "mine"] == [code]


def test_a_check_that_cannot_be_imported_is_bad_input(tmp_path, monkeypatch):
    install_check(tmp_path, "import absent_module", "my_checks:Mine")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"cannot load the check my_checks:Mine: .*absent_module"):
        registry._load_installed_checks.__wrapped__()
