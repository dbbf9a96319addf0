import shutil
import subprocess
import sys

import pytest

from m3gate import bundle
from m3gate.artifacts import store
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.builders import kernels
from m3gate.builders.engine import EngineRecord
from m3gate.checks.judgement import Judgement
from m3gate.config.arm import Arm
from m3gate.system import digests
from m3gate.system.outcome import InputError
from support import commit_all, run_cli_json

ENGINE = EngineRecord(sys.executable, {"vllm": "0.36.0"}, {})


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(bundle.KERNELS, tmp_path / "mine", ignore=shutil.ignore_patterns("*.egg-info"))


def build_arm(arm, directory):
    return kernels.build_kernels(arm, ENGINE, directory / "site", directory / "log")


@pytest.mark.slow
def test_source_replaces_the_bundled_kernels_and_verify_detects_later_edits(tmp_path, source):
    (source / "m3kernels/triton_ops/__init__.py").write_text("# mine")
    (source / "m3kernels/aot.py").unlink()
    results = ResultsDirectory(tmp_path / "results")
    site = results.get_site_directory("candidate")
    manifest = kernels.build_kernels(Arm(impl="triton", source=source), ENGINE, site, tmp_path / "log")
    store.save(results.get_manifest_path("candidate"), manifest)
    assert (site / "m3kernels/triton_ops/__init__.py").read_text() == "# mine"
    assert not (site / "m3kernels/aot.py").exists()

    def run_verify():
        status, result = run_cli_json("verify", results.root, "--source", source)
        return status, result["gate_verdict"]

    assert run_verify() == (3, "INCONCLUSIVE")
    tested_sources = digests.digest_values(manifest.bundled, manifest.source)
    for verdict, sources, expected in (
        ("FAIL", tested_sources, (1, "FAIL")),
        ("INCONCLUSIVE", tested_sources, (3, "INCONCLUSIVE")),
        ("PASS", "of an earlier build", (3, "INCONCLUSIVE")),
        ("PASS", tested_sources, (0, "PASS")),
    ):
        store.save(results.verdict, Judgement("gate", verdict, provenance={"candidate": {"sources": sources}}))
        assert run_verify() == expected

    (source / "m3kernels/reference.py").write_text("# edited after the gate")
    (source / "m3kernels/batch.py").rename(source / "m3kernels/new.py")
    status, differences = run_cli_json("verify", results.root, "--source", source)
    assert status == 1
    assert differences["changed"] == ["m3kernels/reference.py"]
    assert differences["missing"] == ["m3kernels/batch.py"]
    assert differences["added"] == ["m3kernels/new.py"]


def test_build_failure_names_its_cause(tmp_path, source):
    (source / "pyproject.toml").write_text("[project")
    with pytest.raises(InputError, match=r"(?s)building .*mine failed.*pyproject"):
        build_arm(Arm(impl="reference", source=source), tmp_path)


def test_source_without_the_impl_package_is_rejected(tmp_path):
    project = tmp_path / "mine"
    project.mkdir()
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (project / "mine.py").touch()
    with pytest.raises(InputError, match="holds mine, which would never run"):
        build_arm(Arm(impl="reference", source=project), tmp_path)


def test_manifest_records_the_patched_commit(tmp_path, source):
    commit = commit_all(source)
    patched_file = source / "m3kernels/aot.py"
    patched_file.write_text(patched_file.read_text() + "# patched\n")
    patch = tmp_path / "fix.patch"
    patch.write_bytes(subprocess.check_output(["git", "diff"], cwd=source))
    arm = Arm(impl="reference", source={"git": str(source), "commit": commit}, patches=[patch])
    manifest = build_arm(arm, tmp_path)
    assert (tmp_path / "site/m3kernels/aot.py").read_text().endswith("# patched\n")
    assert manifest.source == digests.digest_tree(source)
    assert list(manifest.patches) == ["fix.patch"]
