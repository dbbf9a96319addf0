import os
import re
import subprocess
import sys

import pytest

from m3gate.artifacts import store
from m3gate.checks.judgement import Judgement
from m3gate.reports.render import render
from m3gate.scanning.findings import Finding

RENDER_SCRIPT = """
import pathlib, sys
from m3gate.artifacts import store
from m3gate.checks.judgement import Judgement
from m3gate.reports.render import render
judgement = store.load(pathlib.Path("verdict.json"), Judgement)
render(judgement, "summary.md")
render(judgement, "junit.xml")
assert "matplotlib" not in sys.modules
sys.stdout.buffer.write(render(judgement, "report.html"))
"""


def load_judgement(directory):
    return store.load(directory / "verdict.json", Judgement)


def test_html_is_identical_across_processes_and_alone_imports_matplotlib(stored):
    env = os.environ | {"PYTHONHASHSEED": "1"}
    html = subprocess.check_output([sys.executable, "-c", RENDER_SCRIPT], cwd=stored, env=env)
    assert html == render(load_judgement(stored), "report.html")


def test_html_has_each_plot_and_no_duplicate_id(stored):
    html = render(load_judgement(stored), "report.html").decode()
    captions = re.findall("<figcaption>(.*)</figcaption><svg", html)
    assert captions == ["agentx", "agentx TTFT", "agentx TPOT", "preflight-0", "agentx-0", "agentx-1"]
    element_ids = re.findall(r' id="([^"]*)"', html)
    assert len(element_ids) == len(set(element_ids))


def test_html_without_runs_has_no_plot(stored):
    judgement = load_judgement(stored)
    judgement.runs = []
    judgement.timings = []
    assert b"<svg" not in render(judgement, "report.html")


@pytest.mark.parametrize("template_name", ["report.html", "summary.md"])
def test_finding_shows_its_log_rule(stored, template_name):
    judgement = load_judgement(stored)
    judgement.findings = [
        Finding("serving_error", "server.log", 3, "an excerpt", rule_id="my.rule-id"),
        Finding("nonfinite", "requests.jsonl", 1, "another excerpt"),
    ]
    assert b"my.rule-id" in render(judgement, template_name)
