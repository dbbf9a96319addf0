"""An arm's engine: an environment that the gate builds, one that is installed, or an unknown one."""

import functools
import os
import subprocess
from pathlib import Path

import msgspec

from m3gate import bundle
from m3gate.artifacts import store
from m3gate.builders.environments import digest_pins, ensure_environment, find_modified_python
from m3gate.builders.variables import get_inherited_variables, list_import_paths
from m3gate.config.schema import Config
from m3gate.system import digests
from m3gate.system.outcome import InputError
from m3gate.system.tree_digests import digest_content, digest_metadata

INSPECTION_SCRIPT = Path(__file__).with_name("inspect_env.py")


class EngineRecord(store.Stored):
    python: str  # empty for a command or a URL
    packages: dict[str, str]
    variables: dict[str, str]
    content_digest: str | None = None  # of every file in the engine's package


class Installation(msgspec.Struct):
    """What `inspect_env.py` prints."""

    python_version: str
    packages: dict[str, str]
    engine_version: str | None
    package_directories: list[str]
    import_paths: list[str]
    editable_projects: list[str]

    def list_editable_projects(self) -> list[Path]:
        """Excludes m3gate's own checkout, which holds more than a server imports."""
        projects = [Path(project) for project in self.editable_projects]
        return [project for project in projects if not bundle.KERNELS.is_relative_to(project.resolve())]

    def list_source_directories(self) -> list[Path]:
        """Where the engine imports code that no installer manages. Excludes m3gate's own."""
        paths = [Path(path) for path in self.import_paths if not path.endswith("-packages")]
        own_directories = (bundle.PACKAGE.parent, bundle.KERNELS)
        return [path for path in paths if path.resolve() not in own_directories] + self.list_editable_projects()


@functools.cache
def _inspect_python(python: Path, package: str, import_paths: tuple[Path, ...]) -> Installation:
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, import_paths)), "PYTHONSAFEPATH": "1"}
    try:
        process = subprocess.run([python, INSPECTION_SCRIPT, package], capture_output=True, check=True, env=env)
        return msgspec.json.decode(process.stdout.splitlines()[-1], type=Installation)
    except (OSError, subprocess.CalledProcessError, msgspec.DecodeError, IndexError) as error:
        raise InputError(f"the engine's python, {python}, does not run: {error}") from error


_digest_import_path = functools.cache(digest_metadata)  # the arms usually have the same import path


def _get_environment_name(config: Config, arm: str) -> str:
    """Empty unless the gate builds the arm's environment."""
    if config.get_engine_python(arm):
        return ""
    return config.get_arm(arm).engine.get_environment_name(config.engine.device) or ""


def inspect_installation(config: Config, arm: str) -> Installation | None:
    """None unless the user installed the arm's engine, or has changed the environment that the gate built."""
    package = config.get_arm(arm).engine.package
    if not package:
        return None
    python = config.get_engine_python(arm) or find_modified_python(_get_environment_name(config, arm))
    return _inspect_python(python, package, tuple(list_import_paths(config, arm))) if python else None


def digest_engine(config: Config, arm: str) -> str:
    """Changes with any file that the server can import, and with any inherited variable that it can read."""
    if config.get_arm(arm).url:
        return ""
    import_paths = list_import_paths(config, arm)
    environment_name = _get_environment_name(config, arm)
    version = digest_pins(environment_name) if environment_name else None
    if installation := inspect_installation(config, arm):
        version = installation.python_version
        import_paths = [*map(Path, installation.import_paths), *installation.list_editable_projects()]
    files = [_digest_import_path(path) for path in import_paths]
    return digests.digest_values(str(config.get_engine_python(arm)), version, files, get_inherited_variables())


def _require_supported(config: Config, arm: str, installation: Installation) -> None:
    python = config.get_engine_python(arm) or "the environment from envs/"
    engine = config.get_arm(arm).engine
    if not installation.package_directories:
        raise InputError(f"arms.{arm}: the engine's python, {python}, has no {engine.package}")
    version = installation.engine_version
    if engine.required_version and version not in (None, engine.required_version):
        raise InputError(
            f"arms.{arm} needs {engine.package} {engine.required_version}, but {python} has {version}; "
            "install that version, or use a `server` arm"
        )


def require_supported_engine(config: Config, arm: str) -> None:
    """Called when a run starts, and not when it is planned, so that a dry run works on any machine."""
    if installation := inspect_installation(config, arm):
        _require_supported(config, arm, installation)


def prepare_engine(config: Config, arm: str) -> EngineRecord:
    package = config.get_arm(arm).engine.package
    if not package:
        return EngineRecord("", {}, get_inherited_variables())
    python = config.get_engine_python(arm) or ensure_environment(_get_environment_name(config, arm))
    installation = _inspect_python(python, package, tuple(list_import_paths(config, arm)))
    _require_supported(config, arm, installation)
    content = [digest_content(Path(directory)) for directory in installation.package_directories]
    return EngineRecord(str(python), installation.packages, get_inherited_variables(), digests.digest_values(content))
