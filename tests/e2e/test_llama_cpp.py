"""A second real server, to show that nothing is tied to vLLM."""

import json
import os
import shutil
import urllib.request

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from fake_gate import wait_until
from m3gate import tables
from m3gate.system.locks import reserve_port
from m3gate.system.processes import supervise_process
from support import needs_agentx_python, request, run_cli, run_cli_json, write_trace
from tiny_gguf import write_model

pytestmark = [
    pytest.mark.slow,
    pytest.mark.engine,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server"),
]
COMMAND = ["llama-server", "--model", "{model}", "--host", "{host}", "--port", "{port}", "--alias", "m3"]
COMMAND += ["--ctx-size", "8192", "--parallel", "4", "--threads", "1"]
COMMAND += ["--special"]  # or a one-token warm-up that draws <s> has no text, which the official harness rejects


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(write_model(tmp_path_factory.mktemp("llama") / "tiny.gguf"))


@pytest.fixture
def url(model, tmp_path):
    def is_healthy():
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    with reserve_port() as port, (tmp_path / "server.log").open("wb") as log:
        command = [word.format(model=model, host="127.0.0.1", port=port) for word in COMMAND]
        with supervise_process(command, os.environ, log):
            wait_until(is_healthy)
            yield f"http://127.0.0.1:{port}"


def configure(gate, model, **profile):
    settings = {"concurrency": 2, "duration_s": 4, "max_output": 24, "max_think_s": 0.1} | profile
    gate.configure(
        pairs=1,
        model=gate.config["model"] | {"weights": model, "max_context": 2048},
        arms={"baseline": {"command": COMMAND}, "candidate": {"command": COMMAND, "args": ["--flash-attn", "off"]}},
        probe={"requests": 2, "new_tokens": 16},
        profiles={"load": settings},
    )


def test_replay(url, tokenizer_file, tmp_path):
    traces = [write_trace(tmp_path / "t.json", [request(0, [1]), request(1, [1, 2])])]
    arguments = ["replay", *traces, f"--url={url}", "--model=m3", "--duration=2", "--max-context=2048", "--max-think=0"]
    status, result = run_cli_json(
        *arguments, "--max-output=24", f"--tokenizer={tokenizer_file}", f"--out={tmp_path}/run"
    )
    assert (status, result["findings"]) == (0, [])
    assert result["figures"]["ttft_p50_ms"] > 0

    other = Tokenizer(models.WordLevel({"?": 0}, "?"))
    other.pre_tokenizer = pre_tokenizers.Whitespace()
    other.save(str(tmp_path / "other.json"))
    refused = run_cli(*arguments, f"--tokenizer={tmp_path}/other.json", f"--out={tmp_path}/other")
    assert refused.returncode == 2
    assert "is not the server's tokenizer" in refused.stderr


def test_a_gate_says_what_this_engine_cannot_check(gate, model):
    configure(gate, model)
    gate.configure(fail_fast=False)
    status, result = gate.run()
    assert status == 3, result
    assert all("the tokens could not be checked" in reason for reason in result["reasons"])
    unchecked = " ".join(json.loads((gate.results / "verdict.json").read_text())["not_checked"])
    assert all(text in unchecked for text in ("no NaN counter", "neither checked nor counted"))


@needs_agentx_python
def test_a_gate_on_the_official_harness_whose_metrics_match_its_export(gate, model):
    configure(gate, model, driver="agentx", system_idle_cap_s=0.05)
    gate.configure(probe={"enabled": False})
    status, result = gate.run()
    assert status == 0, result
    run_row = tables.load(gate.results)["runs"].set_index("arm").loc["candidate"]
    export = json.loads((gate.results / "pairs/load-0/candidate/agentx/profile_export_aiperf.json").read_text())
    assert export["request_count"]["avg"] >= 5  # with one, every statistic would agree
    names = {"ttft": "time_to_first_token", "e2e": "request_latency", "tpot": "inter_token_latency"}
    for metric_name, export_name in names.items():
        for statistic, key in (("mean", "avg"), ("p50", "p50"), ("p90", "p90"), ("p99", "p99")):
            assert run_row[f"figures.{metric_name}_{statistic}_ms"] == pytest.approx(export[export_name][key], rel=1e-6)
