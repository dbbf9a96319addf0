"""`m3gate scan`."""

import gc
from pathlib import Path

import click

from m3gate.cli.output import JSON_OPTION, PATH, format_scan_report, print_and_exit, serialize_scan_report


@click.command()
@click.argument("paths", type=PATH, nargs=-1, required=True)
@click.option("--rules", "rule_paths", type=PATH, multiple=True, help="A YAML file of extra log rules; repeatable.")
@JSON_OPTION
def scan(paths: tuple[Path, ...], rule_paths: tuple[Path, ...], as_json: bool) -> None:
    """Find serving errors and non-finite output in runs, logs, captures, metrics, benchmark results and archives."""
    from m3gate.scanning.log_rules import load_rules
    from m3gate.scanning.paths import scan_paths

    log_rules = load_rules(*rule_paths)
    gc.freeze()  # the garbage collection at exit then skips the imported modules
    report = scan_paths(paths, log_rules)
    print_and_exit(as_json, serialize_scan_report(report), format_scan_report(report), report.verdict)
