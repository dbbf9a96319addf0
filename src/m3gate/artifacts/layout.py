"""The files of a results directory."""

from dataclasses import dataclass
from pathlib import Path

from m3gate.artifacts.ids import VERDICT, Artifact, StageName
from m3gate.config.pairs import PairId

ARMS = ("baseline", "candidate")
# The record that each stage stores. The fields are Snakemake's wildcards too.
PATH_PATTERNS = {
    StageName.ENGINE: "build/{arm}/engine.json",
    StageName.BUILD: "build/{arm}/manifest.json",
    StageName.CHECK: "check/{arm}.json",
    StageName.MODEL: "model/model.json",
    StageName.PLAN: "plans/{pair}.json",
    StageName.PAIR: "pairs/{pair}/pair.json",
    StageName.SCAN: "pairs/{pair}/{arm}/findings.json",
    StageName.EVALUATE: "pairs/{pair}/evaluation.json",
    StageName.SCHEDULE: "schedule/{wave}.json",
    StageName.JUDGE: "verdict.json",
    StageName.REPORT: "reports.json",
}


@dataclass(frozen=True)
class RunDirectory:
    """One server's answers to one plan."""

    root: Path

    @property
    def summary(self) -> Path:
        return self.root / "run.json"

    @property
    def requests(self) -> Path:
        return self.root / "requests.jsonl"

    @property
    def log(self) -> Path:
        return self.root / "server.log"

    @property
    def metrics_before(self) -> Path:
        return self.root / "metrics_before.txt"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.txt"

    @property
    def harness(self) -> Path:
        return self.root / "agentx"

    @property
    def harness_log(self) -> Path:
        return self.harness / "logs" / "aiperf.log"

    @property
    def harness_exports(self) -> tuple[Path, Path]:
        return self.harness / "profile_export_raw.jsonl", self.harness / "profile_export_aiperf.json"

    @property
    def findings(self) -> Path:
        return self.root / "findings.json"

    def list_files(self) -> list[Path]:
        """Every file that a verdict depends on. A run need not have all of them."""
        server_files = [self.requests, self.log, self.metrics_before, self.metrics]
        return [self.summary, self.findings, *server_files, self.harness_log, *self.harness_exports]


@dataclass(frozen=True)
class ResultsDirectory:
    root: Path

    @property
    def settings(self) -> Path:
        return self.root / "config.json"

    @property
    def pairs(self) -> Path:
        return self.root / "pairs"

    @property
    def earlier(self) -> Path:
        """Attempts that a later one has replaced."""
        return self.root / "earlier"

    @property
    def errors(self) -> Path:
        """Why jobs of the latest run failed."""
        return self.root / "errors"

    @property
    def verdict(self) -> Path:
        return self.get_path(VERDICT)

    @property
    def passed(self) -> Path:
        """Exists only beside a verdict of PASS, so another workflow's rules can wait for it."""
        return self.root / "passed"

    @property
    def reports(self) -> list[Path]:
        return [self.root / name for name in ("report.html", "summary.md", "junit.xml")]

    def get_path(self, artifact: Artifact) -> Path:
        return self.root / PATH_PATTERNS[artifact.stage].format(**artifact.wildcards)

    def get_output_pattern(self, stage: StageName) -> Path:
        """Snakemake deletes a job's output before it starts and after it fails, so a pair's output is a marker."""
        pattern = self.root / PATH_PATTERNS[stage]
        return pattern.with_name("done") if stage == StageName.PAIR else pattern

    def get_output_path(self, artifact: Artifact) -> Path:
        path = self.get_path(artifact)
        return path.with_name(self.get_output_pattern(artifact.stage).name.format(**artifact.wildcards))

    def get_relative_path(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def get_manifest_path(self, arm: str) -> Path:
        return self.get_path(Artifact(StageName.BUILD, arm))

    def get_site_directory(self, arm: str) -> Path:
        """Where the arm's kernels are installed."""
        return self.root / "build" / arm / "site"

    def get_harness_input(self, pair: PairId) -> Path:
        return self.root / "plans" / f"{pair}.agentx"

    def get_pair_directory(self, pair: PairId) -> Path:
        return self.pairs / str(pair)

    def get_run_directory(self, pair: PairId, arm: str) -> RunDirectory:
        return RunDirectory(self.get_pair_directory(pair) / arm)

    def get_lock_path(self, name: str) -> Path:
        return self.root / "locks" / name

    def get_log_path(self, job_name: str) -> Path:
        return self.root / "logs" / f"{job_name}.log"

    def withdraw_verdict(self) -> None:
        for path in (self.passed, self.verdict, *self.reports):
            path.unlink(missing_ok=True)
