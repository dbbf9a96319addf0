"""Options of the commands that run kernels."""

import click

from m3gate.cli.output import PATH

IMPL_OPTION = click.option(
    "--impl", default="triton", help="reference, triton, vllm, flashinfer, package.module or fault:<name>[@<impl>]."
)
PYTHON_OPTION = click.option(
    "--python", type=PATH, help="A Python interpreter with torch and Triton. Default: m3gate's, or the engine's."
)
