"""The command line of each engine, and the registration of a new one."""

import json
import sys
from pathlib import Path

import pytest

from fake_gate import SERVER
from m3gate.config.loader import validate_config
from m3gate.engines.base import Engine, KernelOptions, LaunchSpec, ServeOptions
from m3gate.engines.registry import KEY_ENGINES, SERVER_ENGINES
from m3gate.system.outcome import InputError

OPTIONS = ServeOptions(
    python="python",
    model="weights",
    served_name="m3",
    host="127.0.0.1",
    port=8000,
    max_context=4096,
    tensor_parallel=4,
    device="cuda",
    arguments=["--user-flag"],
    kernels=KernelOptions("mine", "strided", Path("counts")),
)
COMMANDS = {
    "vllm": "python -m vllm.entrypoints.cli.main serve weights --enable-prompt-tokens-details --max-model-len=4096 "
    "--tensor-parallel-size=4 --user-flag --served-model-name=m3",
    "impl": "python -m m3kernels.vllm_plugin.cli serve weights --enable-prompt-tokens-details --max-model-len=4096 "
    "--tensor-parallel-size=4 --block-size=128 --user-flag --served-model-name=m3",
    "sglang": "python -m sglang.launch_server --model-path=weights --enable-cache-report --enable-metrics "
    "--context-length=4096 --tp-size=4 --user-flag --served-model-name=m3",
    "trtllm": "python -m tensorrt_llm.commands.serve serve weights --max_seq_len=4096 --tp_size=4 --user-flag "
    "--served_model_name=m3",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_address_follows_the_users_flags(name):
    command = (SERVER_ENGINES | KEY_ENGINES)[name].build_launch_spec(OPTIONS).command
    assert " ".join(command) == f"{COMMANDS[name]} --host=127.0.0.1 --port=8000"


def test_an_unknown_engine_is_refused_with_the_choices(tmp_path):
    arms = {"baseline": {"impl": "reference"}, "candidate": {"server": "other"}}
    with pytest.raises(InputError, match="unknown engine 'other'; choose from vllm, sglang, trtllm"):
        validate_config({"arms": arms}, tmp_path / "gate.yaml")


class ExampleEngine(Engine):
    name = "example"
    package = "aiohttp"

    def build_launch_spec(self, options):
        return LaunchSpec([options.python, str(SERVER), str(options.port)])


def test_a_new_engine_needs_one_class_and_one_registration(gate, monkeypatch):
    monkeypatch.setitem(SERVER_ENGINES, ExampleEngine.name, ExampleEngine())
    candidate = {"server": "example", "python": sys.executable, "env": gate.config["arms"]["candidate"]["env"]}
    model = gate.config["model"] | {"weights": gate.config["model"]["tokenizer"]}
    gate.configure(arms=gate.config["arms"] | {"candidate": candidate}, model=model)
    assert gate.run_pair("load").verdict == "PASS"
    assert json.loads((gate.results / "build/candidate/engine.json").read_text())["content_digest"]
