"""A user's files may add kernels, but can replace neither the harness, the plugin nor the engine."""

import shutil
import sys
import zipfile
from importlib import metadata

import pytest

from m3gate import bundle
from m3gate.builders.overlay import install_overlay
from m3gate.kernel_runner.torch_python import select_python
from m3gate.system import digests
from m3gate.system.outcome import InputError
from support import run_cli, run_cli_json

PLUGIN_ENTRY_POINT = "[vllm.general_plugins]\nm3kernels = m3kernels.vllm_plugin:register\n"
BUNDLED_FILES = {
    f"m3kernels/{name}": (bundle.KERNELS / "m3kernels" / name).read_text()
    for name in digests.digest_tree(bundle.KERNELS / "m3kernels")
    if name.endswith(".py")
} | {
    "m3kernels-0.1.dist-info/METADATA": "Name: m3kernels\nVersion: 0.1\n",
    "m3kernels-0.1.dist-info/entry_points.txt": PLUGIN_ENTRY_POINT,
}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


@pytest.fixture
def site(tmp_path):
    return write_files(tmp_path / "site", BUNDLED_FILES)


def install_wheel(site, files, package):
    wheel = site.with_name("source.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return install_overlay(wheel, site, package, sys.executable)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("m3kernels/reference.py", "changes m3kernels/reference.py"),
        ("m3kernels/contracts/score.py", "changes m3kernels/contracts/score.py"),
        ("m3kernels/vllm_plugin/plug.py", "changes m3kernels/vllm_plugin/plug.py"),
        ("m3kernels/batch/__init__.py", "adds m3kernels/batch/__init__.py"),
        ("m3kernels/implementations.abi3.so", "adds m3kernels/implementations.abi3.so"),
        ("mine-1.data/purelib/m3kernels/faults/late.py", "changes m3kernels/faults/late.py"),
        ("sitecustomize.py", "shadow the module sitecustomize"),
        ("vllm/__init__.py", "shadow the module vllm"),
        ("torch.py", "shadow the module torch"),
        ("json.py", "shadow the module json"),
        ("yaml/__init__.py", "shadow the module yaml"),
        ("hook.pth", "holds hook.pth"),
        ("mine-1.dist-info/entry_points.txt", "entry point mine = mine:patch"),
    ],
)
def test_wheel_that_replaces_or_shadows_the_harness_is_rejected(site, name, message):
    files = {"mine.py": "", "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n"}
    original_hashes = digests.digest_tree(site)
    with pytest.raises(InputError, match=rf"source\.whl .*{message}"):
        install_wheel(site, files | {name: "[vllm.general_plugins]\nmine = mine:patch\n"}, "mine")
    assert digests.digest_tree(site) == original_hashes


def test_copy_of_the_package_must_keep_the_harness(site):
    files = {name: text for name, text in BUNDLED_FILES.items() if name != "m3kernels/views.py"}
    with pytest.raises(InputError, match=r"lacks m3kernels/views\.py"):
        install_wheel(site, files, "m3kernels")


def test_edited_copy_installs_only_its_kernels_and_keeps_the_plugin_registered(site):
    kernels = {"m3kernels/triton_ops/__init__.py": "# edited", "m3kernels/tuned.py": "# new"}
    files = {name: text for name, text in BUNDLED_FILES.items() if "triton_ops" not in name and "aot" not in name}
    files["m3kernels-0.1.dist-info/entry_points.txt"] = ""
    assert set(install_wheel(site, files | kernels, "m3kernels")) == set(kernels)
    assert [path.read_text() for path in (site / "m3kernels/triton_ops").iterdir()] == ["# edited"]
    (distribution,) = metadata.distributions(path=[str(site)])
    assert distribution.entry_points.names == {"m3kernels"}


def test_source_may_be_installed_in_the_engine_too(site):
    files = {"yaml/__init__.py": "", "PyYAML-99.dist-info/METADATA": "Name: PyYAML\nVersion: 99\n"}
    assert "yaml/__init__.py" in install_wheel(site, files, "yaml")


def test_check_takes_kernels_but_no_harness_from_the_working_directory(tmp_path):
    shutil.copytree(bundle.KERNELS / "m3kernels", tmp_path / "m3kernels")
    (tmp_path / "m3kernels/triton_ops/__init__.py").write_text("def build_kv_page_indices(*args): return args[0]\n")
    arguments = ("check", "--impl=triton", "--case=build_kv_page_indices[page_edges]")
    assert run_cli_json(*arguments, cwd=tmp_path)[0] == 1
    (tmp_path / "m3kernels/contracts/page_indices.py").write_text("def cases(): return []\n")
    result = run_cli(*arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert "changes m3kernels/contracts/page_indices.py" in result.stderr


@pytest.mark.parametrize("name", ["sitecustomize.py", "torch/__init__.py", "m3kernels.py", "m3kernels/triton_ops/x.py"])
def test_working_directory_that_shadows_the_harness_is_rejected(tmp_path, monkeypatch, name):
    monkeypatch.chdir(write_files(tmp_path, {name: "", "vllm/notes.txt": ""}))
    with pytest.raises(InputError, match=name.partition("/")[0]):
        select_python(None, "reference")
    (tmp_path / name).unlink()
    shutil.rmtree(tmp_path / "m3kernels", ignore_errors=True)
    assert select_python(None, "reference")


def test_import_that_monkeypatches_the_harness_is_rejected(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from m3kernels.contracts import attention\nattention.ROW_LIMIT = 9\ndef sparse_decode(*args): pass\n"
    )
    result = run_cli("check", "--impl=mine", cwd=tmp_path)
    assert result.returncode == 2
    assert "replaces m3kernels.contracts.attention.ROW_LIMIT" in result.stderr
