"""`m3gate verify`."""

from pathlib import Path

import click

from m3gate.artifacts import store
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.builders.kernels import Manifest
from m3gate.checks.build import digest_sources
from m3gate.checks.judgement import Judgement, combine_verdicts
from m3gate.cli.output import JSON_OPTION, PATH, print_and_exit
from m3gate.system import digests
from m3gate.system.outcome import InputError, Verdict


def _compare_files(manifest: Manifest, source: Path) -> dict[str, list[str]]:
    is_m3gate_checkout = manifest.source is None and (source / "kernels" / "m3kernels").is_dir()
    tested = manifest.source or manifest.bundled
    present = digests.digest_tree(source / "kernels" if is_m3gate_checkout else source)
    return {
        "changed": sorted(name for name in tested.keys() & present.keys() if tested[name] != present[name]),
        "missing": sorted(tested.keys() - present.keys()),
        "added": sorted(present.keys() - tested.keys()),
    }


def _read_verdict(results: ResultsDirectory, manifest: Manifest) -> tuple[Verdict, str]:
    """Returns the verdict on the build of `manifest`, and its headline."""
    if results.verdict.exists():
        judgement = store.load(results.verdict, Judgement)
        if judgement.provenance.get("candidate", {}).get("sources") == digest_sources(manifest):
            return judgement.verdict, judgement.headline
    return Verdict.INCONCLUSIVE, "INCONCLUSIVE (no verdict was given on this build)"


@click.command()
@click.argument("results", type=PATH)
@click.option("--source", type=PATH, required=True, help="The source tree or wheel that is to ship.")
@JSON_OPTION
def verify(results: Path, source: Path, as_json: bool) -> None:
    """Check that a source tree is the candidate that was tested, and that its verdict is PASS."""
    results_directory = ResultsDirectory(results)
    manifest = store.load(results_directory.get_manifest_path("candidate"), Manifest)
    if not manifest.bundled:
        raise InputError(f"{results}: the candidate ran its engine's own kernels, so no source was recorded")
    differences = _compare_files(manifest, source)
    lines = [f"{difference}: {name}" for difference, names in differences.items() for name in names]
    source_verdict = Verdict.FAIL if lines else Verdict.PASS
    if not lines:
        lines.append(f"All {len(manifest.source or manifest.bundled)} files match.")

    gate_verdict, headline = _read_verdict(results_directory, manifest)
    lines.append(f"The gate's verdict: {headline}")
    verdict = combine_verdicts([source_verdict, gate_verdict])
    print_and_exit(as_json, {"verdict": verdict, "gate_verdict": gate_verdict, **differences}, lines, verdict)
