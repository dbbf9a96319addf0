"""What reruns a stored PASS, what changes the candidate's identity, and which engine an arm imports."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from huggingface_hub import constants

from m3gate import bundle
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.builders import engine, environments, hub_revisions
from m3gate.checks.attempts import Attempt, is_same_candidate
from m3gate.config.loader import read_config
from m3gate.engines.vllm_plugin import VllmPluginEngine
from m3gate.pipeline import runners
from m3gate.pipeline.identity import compute_identity
from m3gate.pipeline.keys import compute_keys
from m3gate.serving.launch import build_arm_env
from m3gate.system import digests
from m3gate.system.outcome import InputError
from support import run_cli

SITE = f"env/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
CODE_FILES = [
    f"{SITE}/vllm/decode.cu",
    "editable/csrc/decode.cuh",
    "overlay/kernel.py",
    "on_path/module.py",
    "watched/build/libkernel.so",
    "watched/tuning.json",
]
OTHER_INPUTS = [
    f"{SITE}/vllm/tuning.json",
    f"{SITE}/dependency/table.bin",
    "watched/.hidden",
    "draft/config.json",
    "adapter/weights.bin",
    "weights/config.json",
    "lib/libcuda.so",
]


def write_file(path, text="old"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def clear_caches():
    """A run is one process, which looks at each input once."""
    engine._inspect_python.cache_clear()
    engine._digest_import_path.cache_clear()
    environments.find_modified_python.cache_clear()
    hub_revisions.resolve_revision.cache_clear()


class Project:
    """A config whose candidate is a stand-in vLLM with every kind of input."""

    def __init__(self, directory):
        self.directory = directory
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory / "env"], check=True)
        for name in CODE_FILES + OTHER_INPUTS:
            write_file(directory / name)
        write_file(directory / SITE / "vllm/__init__.py", "")
        write_file(directory / SITE / "extra.pth", "../../../../on_path")
        origin = {"url": (directory / "editable").as_uri(), "dir_info": {"editable": True}}
        write_file(directory / SITE / "editable-1.dist-info/direct_url.json", json.dumps(origin))
        write_file(directory / SITE / "editable-1.dist-info/METADATA", "Name: editable\nVersion: 1\n")
        self.candidate = {
            "server": "vllm",
            "args": ['--speculative-config={"model": "draft"}', "--lora-modules", f"a={directory}/adapter"],
            "env": {"PYTHONPATH": "overlay", "LD_LIBRARY_PATH": f"{directory}/lib"},
            "watch": ["watched"],
        }
        self.settings = {"engine": {"python": "env/bin/python"}, "model": {"weights": "weights"}}

    def read_config(self):
        clear_caches()
        arms = {"baseline": {"server": "vllm"}, "candidate": self.candidate}
        write_file(self.directory / "gate.yaml", yaml.safe_dump({"arms": arms, **self.settings}))
        return read_config(self.directory / "gate.yaml")

    def compute_pair_key(self):
        return compute_keys(self.read_config())["pair/agentx-0"]

    def create_gate(self):
        config = self.read_config()
        results = ResultsDirectory(self.directory / "results/gate")
        return GateContext(config, compute_keys(config), results, identity=compute_identity(config))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    yield Project(tmp_path / "project")
    clear_caches()


def test_each_input_of_the_server_reruns_the_pairs(project, monkeypatch):
    keys = [project.compute_pair_key()]
    for name in CODE_FILES + OTHER_INPUTS:
        path = project.directory / name
        status = path.stat()
        path.write_text("new")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # the size and the time are as before
        keys.append(project.compute_pair_key())
        assert keys[-1] != keys[-2], name
    for name in ("TRITON_X", "NCCL_ALGO", "LD_PRELOAD", "FLASHINFER_X", "CUDA_VISIBLE_DEVICES", "PYTORCH_ALLOC_CONF"):
        monkeypatch.setenv(name, "")
        keys.append(project.compute_pair_key())
        assert keys[-1] != keys[-2], name


def test_output_of_the_gate_and_of_tools_reruns_nothing(project, monkeypatch):
    project.candidate["watch"] = ["."]
    config = project.read_config()
    key, sources = compute_keys(config)["pair/agentx-0"], digests.digest_tree(project.directory)
    for name in ("results/gate/locks/run", "results/gate/verdict.json", ".snakemake/log", "overlay/__pycache__/a.pyc"):
        write_file(project.directory / name)
    monkeypatch.setenv("SSH_TTY", "/dev/pts/9")
    clear_caches()
    assert compute_keys(config)["pair/agentx-0"] == key
    assert digests.digest_tree(project.directory) == sources


@pytest.mark.parametrize("name", ["target", "draft"])
def test_a_new_hub_revision_reruns_the_pairs(project, tmp_path, name):
    project.settings["model"]["weights"] = "owner/target"
    project.candidate["args"] = ["--speculative-config.model", "owner/draft"]
    reference = tmp_path / f"hub/models--owner--{name}/refs/main"
    write_file(reference, "a" * 40)
    key = project.compute_pair_key()
    assert project.compute_pair_key() == key
    write_file(reference, "b" * 40)
    assert project.compute_pair_key() != key


def test_an_edit_of_the_environment_that_the_gate_built_is_noticed(project):
    directory = environments._get_directory("vllm-cuda")
    shutil.copytree(project.directory / "env", directory, symlinks=True)
    project.settings["engine"] = {"device": "cuda"}
    key = project.compute_pair_key()
    (directory / "finished").touch()
    environments.ensure_environment("vllm-cuda")
    assert project.compute_pair_key() == key
    (directory / Path(SITE).relative_to("env") / "vllm/decode.cu").unlink()
    assert project.compute_pair_key() != key


def test_the_engine_digest_depends_on_content_alone(project):
    path = project.directory / SITE / "vllm/tuning.json"
    content_digests = []
    for text in ("old", "new", "old"):
        path.write_text(text)
        content_digests.append(engine.prepare_engine(project.read_config(), "candidate").content_digest)
    assert content_digests[0] == content_digests[2] != content_digests[1]


def test_a_change_to_the_candidate_changes_its_identity(project):
    for name in CODE_FILES:
        attempt = Attempt([], [], project.create_gate().identity)
        write_file(project.directory / name, "new")
        assert not is_same_candidate(attempt, project.create_gate()), name
    attempt = Attempt([], [], project.create_gate().identity)
    project.candidate["args"].append("--enforce-eager")
    assert not is_same_candidate(attempt, project.create_gate())


def test_nothing_else_changes_its_identity(project, tmp_path, monkeypatch):
    attempt = Attempt([], [], project.create_gate().identity)
    project.settings |= {"seed": 1, "pairs": 1, "probe": {"enabled": False}, "profiles": {"other": {}}}
    project.settings["engine"] |= {"start_timeout_s": 5, "env": {"VLLM_ENGINE_READY_TIMEOUT_S": 5}}
    project.candidate["args"] += ["--distributed-timeout-seconds", 5]
    project.candidate["watch"].append("draft")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    for name in ("watched/server.log", "watched/README.md", "adapter/output.json"):
        write_file(project.directory / name)
    project.directory = shutil.copytree(project.directory, tmp_path / "moved", symlinks=True, copy_function=shutil.copy)
    assert is_same_candidate(attempt, project.create_gate())
    project.candidate["env"]["LD_LIBRARY_PATH"] = f"{project.directory}/lib"
    assert is_same_candidate(attempt, project.create_gate())


@pytest.mark.parametrize("inherited_path", ["", ".", ":/absent", "{directory}"])
@pytest.mark.parametrize("arm", [{"server": "vllm"}, {"command": ["sh", "-c", "python -m vllm.serve {port}"]}])
def test_a_checkout_beside_the_config_never_replaces_the_engine(project, monkeypatch, inherited_path, arm):
    write_file(project.directory / "vllm/__init__.py", "")
    monkeypatch.setenv("PYTHONPATH", inherited_path.format(directory=project.directory))
    project.candidate = arm
    gate = project.create_gate()
    runners.prepare_engine(gate, Artifact(StageName.ENGINE, "candidate"))
    command = [project.directory / "env/bin/python", "-c", "import vllm; print(vllm.__file__)"]
    imported = subprocess.check_output(command, cwd=project.directory, env=build_arm_env(gate, "candidate"), text=True)
    assert imported.strip() == str(project.directory / SITE / "vllm/__init__.py")


def test_a_configured_pythonpath_does_not_displace_the_built_kernels(project):
    project.candidate = {"impl": "reference", "env": {"PYTHONPATH": "overlay"}}
    gate = project.create_gate()
    runners.prepare_engine(gate, Artifact(StageName.ENGINE, "candidate"))
    import_paths = build_arm_env(gate, "candidate")["PYTHONPATH"].split(os.pathsep)
    assert import_paths == [str(gate.results.get_site_directory("candidate")), str(project.directory / "overlay")]


def test_an_unsupported_engine_version_is_bad_input(project):
    write_file(project.directory / SITE / "vllm/_version.py", "__version__ = '0.20.0'")
    engine.require_supported_engine(project.read_config(), "candidate")
    project.candidate = {"impl": "reference"}
    with pytest.raises(InputError, match=r"needs vllm .*, but .* has 0\.20\.0"):
        engine.require_supported_engine(project.read_config(), "candidate")
    assert run_cli("run", "gate.yaml", cwd=project.directory).returncode == 2
    assert not (project.directory / "results/gate/pairs").exists()


def test_the_supported_version_is_that_of_the_plugin_and_the_pins():
    from m3kernels.vllm_plugin import SUPPORTED_VLLM

    assert VllmPluginEngine.required_version == SUPPORTED_VLLM
    assert f"vllm=={SUPPORTED_VLLM}" in (bundle.ENVS / "vllm.in").read_text()
