"""`m3gate run`."""

import os
import sys
import tempfile
from pathlib import Path

import click

from m3gate import bundle
from m3gate.artifacts import store
from m3gate.cli.output import JSON_OPTION, PATH, print_and_exit
from m3gate.system.outcome import BAD_INPUT, DRY_RUN, VERDICT_PATH_VARIABLE, Verdict
from m3gate.system.processes import run_interruptibly


def _run_snakemake(config: Path, options: tuple[str, ...], use_slurm: bool) -> tuple[int, str]:
    """Returns the exit status, and what the workflow announced: the path of the verdict, `DRY_RUN` or nothing."""
    command = [sys.executable, "-P", "-m", "snakemake", f"--snakefile={bundle.SNAKEFILE}", f"--configfile={config}"]
    command.append(f"--workflow-profile={bundle.SLURM_PROFILE}" if use_slurm else "--cores=all")
    command += ["--nolock", "--rerun-incomplete", *options]  # the gate has its own lock, which a crash releases
    with tempfile.NamedTemporaryFile("r") as announcement_file:
        status = run_interruptibly(command, os.environ | {VERDICT_PATH_VARIABLE: announcement_file.name})
        return status, announcement_file.read()


@click.command()
@click.argument("config", type=PATH)
@click.argument("options", nargs=-1, metavar="[-- SNAKEMAKE OPTIONS]")
@click.option("--slurm", is_flag=True, help="Submit contracts and pairs as Slurm jobs.")
@JSON_OPTION
def run(config: Path, options: tuple[str, ...], slurm: bool, as_json: bool) -> None:
    """Run the gate. Results go to results/<config name> in the current directory."""
    from m3gate.checks.judgement import Judgement
    from m3gate.config.loader import read_config

    read_config(config)
    status, announcement = _run_snakemake(config, options, slurm)
    if announcement == DRY_RUN and status == 0:
        return
    if announcement in ("", DRY_RUN):
        if status == 0:
            print("INCONCLUSIVE: the run ended before the verdict", file=sys.stderr)
        sys.exit(BAD_INPUT if status == BAD_INPUT else Verdict.INCONCLUSIVE.exit_status)
    judgement = store.load(Path(announcement), Judgement)
    result = {
        "verdict": judgement.verdict,
        "reasons": judgement.reasons,
        "not_checked": judgement.not_checked,
        "results": str(Path(announcement).parent),
    }
    print_and_exit(as_json, result, [judgement.headline], judgement.verdict)
