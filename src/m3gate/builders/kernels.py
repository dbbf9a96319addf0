"""Builds an arm's kernel wheels, unpacks them into its site directory, and records their digests in a manifest."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from m3gate import bundle
from m3gate.artifacts import store
from m3gate.builders.engine import EngineRecord
from m3gate.builders.overlay import install_overlay
from m3gate.builders.sources import prepare_source
from m3gate.config.arm import Arm, GitSource
from m3gate.system import digests
from m3gate.system.processes import run_logged

ZIP_EPOCH = "315532800"  # a fixed timestamp makes the wheels reproducible


class Manifest(store.Stored):
    bundled: dict[str, str]  # the SHA-256 of each file of the bundled kernels
    source: dict[str, str] | None  # the SHA-256 of each file of the arm's `source`, after its patches
    wheels: dict[str, str]
    environment: str
    packages: dict[str, str]
    patches: dict[str, str] = {}
    installed_files: list[str] = []  # the files that `source` added to the site directory, relative to it


def _build_wheel(
    source: Path | GitSource, patches: list[Path], base_directory: Path, output_directory: Path, log: Path
) -> tuple[Path, dict[str, str]]:
    """Returns the wheel and the digests of its source files.

    It builds from a copy, so the digests are of exactly what was built, and `source` is not modified.
    """
    output_directory.mkdir(parents=True)
    if isinstance(source, Path) and source.suffix == ".whl":
        wheel = Path(shutil.copy(source, output_directory))
        return wheel, digests.digest_tree(wheel)
    with tempfile.TemporaryDirectory() as temporary_directory:
        project_directory = prepare_source(source, patches, base_directory, Path(temporary_directory))
        source_digests = digests.digest_tree(project_directory)
        # `build`, not uv, which may be absent on an offline GPU host.
        command = [sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation"]
        command += [f"--outdir={output_directory}", str(project_directory)]
        run_logged(f"building {source}", command, log, os.environ | {"SOURCE_DATE_EPOCH": ZIP_EPOCH})
    return next(output_directory.glob("*.whl")), source_digests


def build_kernels(arm: Arm, engine: EngineRecord, site: Path, log: Path, base_directory: Path = Path()) -> Manifest:
    """Installs the bundled kernels into `site`, and then the arm's `source` over them."""
    environment_digest = digests.digest_values(engine.packages, engine.variables)
    if not arm.impl:
        return Manifest(bundled={}, source=None, wheels={}, environment=environment_digest, packages=engine.packages)
    wheel_directory = site.with_name("wheels")
    for stale_directory in (site, wheel_directory):
        shutil.rmtree(stale_directory, ignore_errors=True)
    wheel, bundled_digests = _build_wheel(bundle.KERNELS, [], base_directory, wheel_directory / "bundled", log)
    shutil.unpack_archive(wheel, site, "zip")
    source_digests = None
    installed_files = []
    if arm.source:
        wheel, source_digests = _build_wheel(arm.source, arm.patches, base_directory, wheel_directory / "source", log)
        installed_files = install_overlay(wheel, site, arm.package, engine.python)
    return Manifest(
        bundled=bundled_digests,
        source=source_digests,
        wheels=digests.digest_tree(wheel_directory),
        environment=environment_digest,
        packages=engine.packages,
        patches={patch.name: digests.digest_file(patch) for patch in arm.patches},
        installed_files=installed_files,
    )
