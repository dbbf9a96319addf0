"""Run by an engine's own Python. Prints its packages, and the directories from which it can import."""

import json
import runpy
import sys
import sysconfig
from importlib import metadata, util
from pathlib import Path
from urllib.parse import unquote, urlsplit


def list_editable_projects() -> list[str]:
    """An editable install may import through a hook, so its project need not be on `sys.path`."""
    projects = []
    for distribution in metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            projects.append(unquote(urlsplit(origin["url"]).path))
    return projects


def list_import_paths() -> list[str]:
    """Excludes the standard library, for which the Python version stands."""
    standard_library = Path(sysconfig.get_path("stdlib"))
    excluded = (standard_library, standard_library / "lib-dynload")
    return [path for path in sys.path if Path(path) not in excluded and Path(path).exists()]


def read_version(directories: list[str]) -> str | None:
    """Reads the file that setuptools-scm writes. Importing the engine would take seconds."""
    for directory in directories:
        path = Path(directory, "_version.py")
        if path.is_file():
            return runpy.run_path(str(path)).get("__version__")
    return None


if __name__ == "__main__":
    spec = util.find_spec(sys.argv[1])
    package_directories = list(spec.submodule_search_locations or []) if spec and spec.origin else []
    distributions = reversed(list(metadata.distributions()))
    packages = {dist.metadata["Name"]: dist.version for dist in distributions if "Name" in dist.metadata}
    description = {
        "python_version": sys.version,
        "packages": packages,
        "engine_version": read_version(package_directories) or packages.get(sys.argv[1]),
        "package_directories": package_directories,
        "import_paths": list_import_paths(),
        "editable_projects": list_editable_projects(),
    }
    print(json.dumps(description))
