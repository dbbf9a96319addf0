"""`m3gate compare`."""

from pathlib import Path

import click

from m3gate.cli.output import JSON_OPTION, PATH, print_and_exit
from m3gate.system.memory_limits import limit_blas_threads
from m3gate.system.outcome import InputError, Verdict


@click.command()
@click.argument("file", type=PATH)
@click.option("--margin", type=float, required=True, help="The fraction by which a metric may be worse, such as 0.05.")
@click.option("--higher", multiple=True, help="A metric for which higher is better; repeatable.")
@click.option("--lower", multiple=True, help="A metric for which lower is better; repeatable.")
@JSON_OPTION
def compare(file: Path, margin: float, higher: tuple[str, ...], lower: tuple[str, ...], as_json: bool) -> None:
    """Test paired measurements for non-inferiority. FILE is a CSV file with the columns pair, arm, metric and value."""
    limit_blas_threads()

    from m3gate.checks.judgement import combine_verdicts
    from m3gate.checks.paired_csv import compare_file
    from m3gate.checks.statistics import describe_comparison

    if not 0 < margin < 1:
        raise InputError(f"--margin must be a fraction between 0 and 1, such as 0.05 for 5%, not {margin:g}")
    if conflicts := sorted(set(higher) & set(lower)):
        raise InputError(f"{conflicts[0]!r} is named by both --higher and --lower")
    direction_overrides = dict.fromkeys(higher, True) | dict.fromkeys(lower, False)
    comparisons = compare_file(file, margin, direction_overrides)
    verdict = combine_verdicts([Verdict[str(comparison.verdict)] for comparison in comparisons])
    lines = []
    for comparison in comparisons:
        direction = "higher" if comparison.higher_is_better else "lower"
        lines.append(
            f"{comparison.metric}: {comparison.verdict}, {direction} is better, {describe_comparison(comparison)}"
        )
    lines.append(verdict.name)
    print_and_exit(as_json, {"verdict": verdict.name, "metrics": comparisons}, lines, verdict)
