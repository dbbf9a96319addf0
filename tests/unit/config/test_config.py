import os

import pytest

from m3gate.bundle import CONFIGS
from m3gate.config import reference
from m3gate.config.loader import from_snakemake, read_config
from m3gate.system.outcome import InputError
from support import ROOT, run_cli

ARMS = "arms: {baseline: {impl: reference}, candidate: {impl: reference}}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARMS + "pair: 3", "pair: unknown key; did you mean pairs"),
        (ARMS + "profiles: {a: {duration_s: -1}}", "profiles.a.duration_s: .*greater than 0"),
        (ARMS + "pairs: yes", "pairs: a number is needed"),
        (ARMS + "pairs: 1\npairs: 2", "pairs is given twice"),
        (ARMS + "name: ../elsewhere", "name: "),
        (ARMS + "engine: {env: {HF_TOKEN: abc}}", "engine.env.HF_TOKEN: .*secret"),
        (ARMS + "engine: {args: [--api-key, abc]}", "engine.args.0: .*secret"),
        (ARMS + "engine: {args: [--host=0.0.0.0]}", "the gate sets --host"),
        (ARMS + "model: {max_context: 512}", "horizon"),
        (ARMS + "model: {tiny: {kv_heads: 1}}", "model.tiny.kv_heads"),
        (ARMS + "profiles: {a: {max_context: 9000}}", "profiles.a.max_context exceeds"),
        (ARMS.replace("reference", "triton"), "arms.baseline.impl: triton serves only"),
        (ARMS.replace("reference", "'fault:late_nan@vllm'"), "late_nan@vllm serves only"),
        (ARMS.replace("reference", "'fault:late_nan@mine'"), "late_nan@mine .* needs a source"),
        (ARMS.replace("reference", "mine"), "arms.baseline: impl: mine .* needs a source"),
        (ARMS.replace("impl: reference", "impl: reference, url: 'http://a'"), "exactly one of"),
        (ARMS.replace("impl: reference", "command: [serve]"), "must take its port"),
        (ARMS.replace("impl: reference", "url: 'http://me:pw@a'"), "no password"),
        (ARMS.replace("impl: reference", "url: 'http://a', args: [-x]"), "args has no effect with url"),
        ("arms: {baseline: {url: 'http://LOCALHOST:80/'}, candidate: {url: 'http://127.0.0.1/v1'}}", "the same server"),
        (ARMS + "engine: {args: [--kv-cache-dtype=fp8]}", "kv-cache-dtype=fp8 is not supported on cpu"),
        (ARMS + "engine: {device: cuda, args: [--kv_cache_dtype, nvfp4]}", "kv-cache-dtype=nvfp4 is not supported"),
        (ARMS + "engine: {device: cuda, args: [--dtype, half]}", "dtype=half is not supported"),
        (ARMS + """engine: {device: cuda, args: [-ac, '{"indexer_kv_dtype": "mxfp4"}']}""", "mxfp4 is not supported"),
        (ARMS + "engine: {args: [--kernel-config.decode_backend=latency_specialized]}", "bypasses the kernels"),
        (ARMS + "timing: {max_pairs: 9}", "needs timing.margins"),
        ("pairs: 1", "arms: Field required"),
        ("", "a config is a mapping"),
        ("a: [", "not valid YAML"),
    ],
)
def test_errors_name_the_file_and_the_key(tmp_path, text, message):
    (path := tmp_path / "gate.yaml").write_text(text)
    with pytest.raises(InputError, match=f"gate.yaml: (?s:.*){message}"):
        read_config(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_paths_count_from_the_config_however_it_is_saved(tmp_path, encoding):
    (path := tmp_path / "mine.yaml").write_text(ARMS + "profiles: {a: {traces: [t]}}", encoding, newline="\r\n")
    config = read_config(path)
    assert (config.name, config.profiles["a"].traces) == ("mine", [tmp_path / "t"])


def test_overrides_apply_to_the_default_config():
    config = from_snakemake({"pairs": 7}, [])
    assert (config.name, config.pairs, config.arms.candidate.indexes) == ("smoke", 7, "strided")


@pytest.mark.parametrize("name", sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.rglob("*.yaml")))
@pytest.mark.slow
def test_each_shipped_config_makes_a_dry_run_anywhere(tmp_path, name):
    done = run_cli("run", CONFIGS / name, "--", "--dry-run", cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    assert "rule pair" in done.stderr
    assert not (tmp_path / "results").exists()


def test_init_writes_a_valid_config_once(tmp_path):
    assert run_cli("init", tmp_path / "new").returncode == 0
    assert read_config(tmp_path / "new" / "gate.yaml").name == "gate"
    assert run_cli("init", tmp_path / "new").returncode == 2


def test_the_reference_page_is_current():
    assert (ROOT / "docs" / "config.md").read_text() == reference.render_page()
