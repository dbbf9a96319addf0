"""`m3gate init`."""

from pathlib import Path

import click

from m3gate import bundle
from m3gate.cli.output import PATH
from m3gate.system.files import write_atomically
from m3gate.system.outcome import InputError


@click.command()
@click.argument("directory", type=PATH)
def init(directory: Path) -> None:
    """Write a starter config, DIRECTORY/gate.yaml."""
    path = directory / "gate.yaml"
    if path.exists():
        raise InputError(f"{path} exists already")
    write_atomically(path, (bundle.CONFIGS / "smoke.yaml").read_bytes())
    print(f"Wrote {path}. Run it with: m3gate run {path}")
