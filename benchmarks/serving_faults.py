"""Reports which check detects each seeded fault on real vLLM, with the contracts disabled.

Usage: python benchmarks/serving_faults.py [FAULT ...]

With --healthy N, it runs the baseline against itself with N seeds instead.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from m3gate.artifacts import store
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.judgement import Judgement
from m3gate.config.loader import DEFAULT

FAULTS = (
    "stride_blind",
    "dropped_block",
    "doubled_fp8_scale",
    "lost_prefix",
    "short_causal_mask",
    "unshuffled_pages",
    "heads_share_a_list",
    "long_context_drift",
    "long_context_nan",
    "late_nan",
    "late_zeros",
    "late_crash",
    "late_segfault",
    "late_out_of_memory",
    "late_hang",
)
SOURCE_LABELS = {
    "requests.jsonl": "responses",
    "server.log": "log",
    "metrics.txt": "metrics",
    "run.json": "exit or health",
}
STALL_TIMEOUT_S = 30


def describe_detections(judgement: Judgement) -> Iterator[str]:
    if failed_scores := [score for score in judgement.cross_scores if score.candidate_gap > score.threshold]:
        max_gap = max(score.candidate_gap for score in failed_scores)
        yield f"cross-scoring ({', '.join(dict.fromkeys(score.batch for score in failed_scores))}; gap {max_gap:.2g})"
    for kind in ("nonfinite", "serving_error"):
        findings = [finding for finding in judgement.findings if finding.kind == kind]
        if sources := {SOURCE_LABELS[Path(finding.path).name] for finding in findings}:
            yield f"`{kind}` in {', '.join(sorted(sources))}"


def run_gate(impl: str, seed: int) -> tuple[str, str]:
    config = yaml.safe_load(DEFAULT.read_text()) | {"pairs": 1, "seed": seed}
    config["probe"]["stall_timeout_s"] = STALL_TIMEOUT_S
    config["profiles"]["agentx"]["stall_timeout_s"] = STALL_TIMEOUT_S
    config["arms"]["baseline"]["contracts"] = False
    fault_settings = {"impl": impl, "indexes": "strided"} if impl != "reference" else {}
    config["arms"]["candidate"] = config["arms"]["baseline"] | fault_settings
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "gate.yaml").write_text(yaml.safe_dump(config))
        start_time = time.monotonic()
        command = [sys.executable, "-m", "m3gate", "run", "gate.yaml", "--", "--cores=1"]
        subprocess.run(command, cwd=directory, capture_output=True)
        judgement = store.load(ResultsDirectory(Path(directory, "results", "gate")).verdict, Judgement)
    detail = "; ".join(describe_detections(judgement)) or judgement.reasons[0]
    name = f"`{impl.removeprefix('fault:')}`" if fault_settings else f"seed {seed}"
    return judgement.verdict, f"| {name} | {judgement.verdict} | {detail} | {time.monotonic() - start_time:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=FAULTS)
    parser.add_argument("--healthy", type=int, default=0, metavar="N")
    parser.add_argument("--jobs", type=int, default=2, help="the number of concurrent gates")
    args = parser.parse_args()
    if args.healthy > 0:
        gates = [("reference", seed) for seed in range(args.healthy)]
    else:
        gates = [(f"fault:{name}", 0) for name in args.faults]
    print("| candidate | verdict | because of | seconds |\n|---|---|---|---|", flush=True)
    verdicts = set()
    with ThreadPoolExecutor(args.jobs) as pool:
        for verdict, row in pool.map(lambda gate: run_gate(*gate), gates):
            verdicts.add(verdict)
            print(row, flush=True)
    expected_verdict = "PASS" if args.healthy else "FAIL"
    sys.exit(0 if verdicts == {expected_verdict} else 1)


if __name__ == "__main__":
    main()
