"""Installs the wheel of an arm's `source` over the bundled `m3kernels`. It may add kernels, and nothing else."""

import json
import re
import shutil
import subprocess
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from m3gate.builders.harness import (
    ENGINE_MODULES,
    KERNEL_MODULES,
    PACKAGE,
    get_top_level_name,
    is_harness_file,
    require_no_shadowing,
    require_unchanged_harness,
)
from m3gate.system.outcome import InputError

LIST_MODULES_SCRIPT = "import importlib.metadata as m, json; print(json.dumps(m.packages_distributions()))"


def _normalize_name(distribution_name: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution_name).lower()


def _get_distribution_name(metadata_directory: Path) -> str:
    return _normalize_name(metadata_directory.stem.partition("-")[0])


def _unpack_wheel(wheel: Path, directory: Path) -> None:
    """Extracts `wheel` as an installer would, without cached bytecode."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(directory, [name for name in archive.namelist() if "__pycache__" not in name])
    except zipfile.BadZipFile as error:
        raise InputError(f"{wheel.name}: not a wheel ({error})") from error
    for library in [*directory.glob("*.data/purelib"), *directory.glob("*.data/platlib")]:
        shutil.copytree(library, directory, dirs_exist_ok=True)
        shutil.rmtree(library)


def _list_engine_modules(python: str, own_distributions: set[str]) -> list[str]:
    """Returns the engine's top-level modules, except those of an installed version of the source itself."""
    try:
        output = subprocess.run([python, "-I", "-c", LIST_MODULES_SCRIPT], capture_output=True, check=True).stdout
        owners: dict[str, list[str | None]] = json.loads(output)
    except (OSError, subprocess.CalledProcessError, ValueError) as error:
        raise InputError(f"the engine's python, {python}, cannot list its modules: {error}") from error
    return [
        module
        for module, distributions in owners.items()
        if any(_normalize_name(name or "") not in own_distributions for name in distributions)
    ]


def _list_engine_hooks(directory: Path) -> set[str]:
    """Returns the entry points and `.pth` files in `directory` that the engine would load automatically."""
    hooks = {path.name for path in directory.glob("*.pth")}
    for distribution in metadata.distributions(path=[str(directory)]):
        for entry in distribution.entry_points:
            if get_top_level_name(entry.group) in ENGINE_MODULES:
                hooks.add(f"the {entry.group} entry point {entry.name} = {entry.value}")
    return hooks


def _validate_wheel(directory: Path, wheel_name: str, site: Path, package: str, python: str) -> None:
    own_distributions = {_get_distribution_name(path) for path in directory.glob("*.dist-info")}
    require_no_shadowing(directory, wheel_name, _list_engine_modules(python, own_distributions))
    require_unchanged_harness(directory, wheel_name, must_be_complete=(directory / PACKAGE / "__init__.py").exists())
    if hooks := _list_engine_hooks(directory) - _list_engine_hooks(site):
        raise InputError(f"{wheel_name} holds {min(hooks)}, which would run in the engine beside the plugin; remove it")
    provided_modules = sorted(
        {get_top_level_name(path.name) for path in directory.iterdir() if path.suffix != ".dist-info"}
    )
    if package not in provided_modules:
        raise InputError(
            f"{wheel_name} holds {', '.join(provided_modules)}, which would never run: the arm's impl is in {package}"
        )


def _remove_replaced_kernels(directory: Path, site: Path) -> None:
    """A kernel module is replaced whole, so that no bundled file remains where the source lacks one."""
    source_modules = {get_top_level_name(path.name) for path in directory.glob(f"{PACKAGE}/*")}
    replaced_modules = KERNEL_MODULES if "__init__" in source_modules else KERNEL_MODULES & source_modules
    for path in list((site / PACKAGE).iterdir()):
        if get_top_level_name(path.name) not in replaced_modules:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _is_installable(relative_path: Path) -> bool:
    """Metadata named `m3kernels` would hide the plugin's entry point."""
    top_directory = Path(relative_path.parts[0])
    if top_directory.suffix in (".dist-info", ".egg-info"):
        return _get_distribution_name(top_directory) != PACKAGE and relative_path.name != "entry_points.txt"
    return not is_harness_file(relative_path.as_posix())


def install_overlay(wheel: Path, site: Path, package: str, python: str) -> list[str]:
    """Returns the installed files, relative to `site`.

    `package` is the top-level package of the arm's impl, and `python` is the interpreter of its engine.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        _unpack_wheel(wheel, directory)
        _validate_wheel(directory, wheel.name, site, package, python)
        _remove_replaced_kernels(directory, site)
        files = sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
        installed_files = [path for path in files if _is_installable(path)]
        for path in installed_files:
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(directory / path, site / path)
    return [path.as_posix() for path in installed_files]
