"""No credential reaches the results, a report or the terminal."""

import io
import os
import tempfile

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from m3gate.config.loader import read_config
from m3gate.system import credentials
from m3gate.system.credentials import redact
from m3gate.system.outcome import InputError
from m3gate.system.redacted_log import RedactedLog
from support import run_cli

EXPORTED = {
    "HF_TOKEN": "CANARY_hub",
    "OPENAI_KEY": "CANARY/key+1",
    "VLLM_API_KEY": "CANARY_vllm",
    "VLLM_REDIS_URL": "redis://user:CANARY_url@127.0.0.1",
    "TRITON_OPTIONS": '{"password": "CANARY_json"}',
}


@pytest.fixture
def exported_credentials(monkeypatch):
    for name, value in EXPORTED.items():
        monkeypatch.setenv(name, value)
    credentials._list_exported_values.cache_clear()
    yield
    credentials._list_exported_values.cache_clear()


@pytest.mark.parametrize(
    "text",
    [
        "serve --api-key CANARY_1 --port 1",
        "serve --hf_token=CANARY_1",
        "export AWS_SECRET_ACCESS_KEY='CANARY_1'; serve",
        "non-default args: {'api_key': ['CANARY_1'], 'port': 1}",
        r'{"error": "{\"accessToken\": \"CANARY_1\"}"}',
        '--loader-config={"s3": {"secret": "CANARY_1"}}',
        "password: CANARY_1",
        "Authorization: Bearer CANARY_1",
        "Authorization: Basic CANARYdXNlcg==",
        "cannot fetch https://user:p@CANARY@example.org/repository.git",
        "GET /weights?part=1&key=CANARY_1 HTTP/1.1",
        "401 for hf_CANARYabcdefghijklmnopqrstuvwxyz",
    ],
)
def test_credential_is_recognised_by_its_context(text):
    assert "CANARY" not in redact(text)
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "--max-num-batched-tokens=16384 --tokenizer owner/name-long --eos-token im_end_marker",
        "KeyError: 'layers.0.weight'; invalid token: 1234567890",
        "num_speculative_tokens=3, hf_token=None, cache_key='abcdef123', max_tokens: 100000000",
        'exec serve --api-key "$MY_KEY" --ssl-key ./server.key',
        'vllm:time_per_output_token_seconds_bucket{le="0.025000"} 1234567890',
        "http://127.0.0.1:8000/v1 and git@example.org:owner/name.git",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact(text) == text


@pytest.mark.parametrize("text", ["a CANARY_hub b", "CANARY%2Fkey%2B1", "bad login CANARY_url", "cut at CANARY_vl"])
def test_exported_credential_is_redacted_without_context(exported_credentials, text):
    assert "CANARY" not in redact(text)
    assert "CANARY" not in str(InputError(text))


@given(st.binary(max_size=40), st.integers(1, 9))
def test_log_is_redacted_for_any_chunk_size(noise, chunk_size):
    content = b"Bearer CANARY_1\n" + noise + b"\n--api-key CANARY_2"
    destination = io.BytesIO()
    with tempfile.TemporaryFile(buffering=0) as source:
        log = RedactedLog(source, destination)
        for start in range(0, len(content), chunk_size):
            source.write(content[start : start + chunk_size])
            log.copy_lines()
        log.copy_lines(is_final=True)
    assert destination.getvalue() == b"Bearer [redacted]\n" + noise + b"\n--api-key [redacted]"


@pytest.mark.parametrize(
    "arm",
    [
        {"command": ["sh", "-c", "serve {port} --api-key CANARY_1"]},
        {"command": ["serve", "{port}", "--api-key CANARY_1"]},
        {"command": ["serve", "{port}", "--auth", "CANARY_1"]},
        {"command": ["serve", "{port}", "CANARY_hub"]},
        {"server": "vllm", "args": ['--loader-config={"aws_secret_access_key": "CANARY_1"}']},
        {"server": "vllm", "env": {"OPENAI_KEY": "CANARY_1"}},
        {"server": "vllm", "env": {"CACHE_URL": "redis://:CANARY_1@127.0.0.1"}},
        {"url": "user:CANARY_1@127.0.0.1:8000"},
        {"url": "http://127.0.0.1:8000?key=CANARY_1"},
        {"url": "http://127.0.0.1:8000", "api_key_env": "sk-CANARY_1"},
    ],
)
def test_config_with_a_credential_is_rejected_without_echoing_it(exported_credentials, tmp_path, arm):
    config = {"arms": {"baseline": {"server": "vllm"}, "candidate": arm}, "engine": {"python": "python"}}
    path = tmp_path / "gate.yaml"
    path.write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match=r"arms\.candidate") as error_info:
        read_config(path)
    assert "CANARY" not in str(error_info.value)


def test_scan_prints_no_credential_of_a_log(tmp_path):
    log = tmp_path / "server.log"
    log.write_text("RuntimeError: CUDA error after login with CANARY_hub at https://user:CANARY_1@example.org\n")
    process = run_cli("scan", log, env=os.environ | EXPORTED)
    assert process.returncode == 1
    assert "CANARY" not in process.stdout


@pytest.mark.slow
@pytest.mark.workflow
def test_server_that_echoes_its_environment_leaks_nothing(gate):
    gate.configure(pairs=1)
    gate.inject_fault("candidate", "echo_environment")
    process = run_cli("run", "gate.yaml", cwd=gate.directory, env=os.environ | EXPORTED)
    assert process.returncode == 1
    assert "CANARY" not in process.stdout + process.stderr
    assert "'HF_TOKEN': '[redacted]'" in (gate.results / "pairs/load-0/candidate/server.log").read_text()
    assert [path for path in gate.directory.rglob("*") if path.is_file() and b"CANARY" in path.read_bytes()] == []
