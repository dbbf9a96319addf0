"""Runs one pair: both arms, each on a fresh server, in an order that alternates from pair to pair."""

import shutil
from collections import deque
from pathlib import Path

import uvloop

from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.artifacts.layout import ARMS, RunDirectory
from m3gate.checks.base import ServerHandle
from m3gate.checks.pair_record import PairRecord
from m3gate.checks.registry import create_checks
from m3gate.client.client import Client
from m3gate.client.endpoint import Endpoint
from m3gate.client.records import RunSummary
from m3gate.config.pairs import PREFLIGHT, PairId
from m3gate.config.schema import Driver
from m3gate.load import harness
from m3gate.load import run as replay
from m3gate.load.tokens import check_tokenizer
from m3gate.serving.launch import get_tokenizer_location
from m3gate.serving.server import run_server
from m3gate.system.credentials import redact_file
from m3gate.system.outcome import InputError
from m3gate.system.processes import read_tail
from m3gate.system.progress import Progress
from m3gate.traffic.model import Plan

MIN_FREE_BYTES = 1 << 20
SCORER = "scorer"  # a further baseline server, for checks that need one after the candidate has run


class PairRunner:
    def __init__(self, gate: GateContext, pair: PairId) -> None:
        self.gate = gate
        self.pair = pair
        self.directory = gate.results.get_pair_directory(pair)
        self.plan = gate.load_fresh_artifact(Artifact(StageName.PLAN, pair=gate.config.get_planned_pair(pair)), Plan)
        self.checks = create_checks(gate.config)
        self.record = PairRecord()
        # With the baseline last, no further server is needed to score the candidate's tokens.
        is_baseline_last = pair == PREFLIGHT or pair.index % 2 == 1
        self.pending_arms = deque(reversed(ARMS) if is_baseline_last else ARMS)

    async def _run_harness(
        self, endpoint: Endpoint, directory: RunDirectory, summary: RunSummary, progress: Progress
    ) -> None:
        progress.log("running the AgentX harness")
        input_directory = self.gate.results.get_harness_input(self.pair)
        command = harness.build_command(
            endpoint, input_directory, self.gate.config.get_profile(self.pair.profile), self.plan
        )
        try:
            await harness.run_harness(command, directory, summary, progress)
        finally:
            for path in list(filter(Path.is_file, directory.harness.rglob("*"))):
                redact_file(path)

    async def _collect(self, arm: str, client: Client, progress: Progress) -> None:
        server = ServerHandle(arm, self.pair, self.plan, client, self.record, progress)
        for check in self.checks:
            if check.find_missing_capabilities(arm):
                continue
            evidence = await check.collect(server)
            if evidence is not None:
                self.record.evidence.setdefault(check.name, {})[arm] = evidence

    async def _collect_from_baseline(self, endpoint: Endpoint, progress: Progress) -> None:
        for check in self.checks:
            if check.needs_baseline_server():
                await check.collect_from_baseline(endpoint, self.record, progress)

    async def _exercise_server(self, arm: str, endpoint: Endpoint, summary: RunSummary, progress: Progress) -> None:
        directory = self.gate.results.get_run_directory(self.pair, arm)
        if arm == "baseline":  # a different token count on the candidate is the candidate's fault
            await check_tokenizer(endpoint, self.plan, get_tokenizer_location(self.gate))
        async with replay.open_client(endpoint, directory, self.plan, summary) as client:
            driver = None if self.pair == PREFLIGHT else self.gate.config.profiles[self.pair.profile].driver
            if driver == Driver.AGENTX:
                await self._run_harness(endpoint, directory, summary, progress)
            elif driver == Driver.M3GATE:
                await replay.replay_plan(self.plan, client, directory, summary, progress)
            if not summary.stop_reason:
                await self._collect(arm, client, progress)
            if arm == "baseline" and not self.pending_arms:
                await self._collect_from_baseline(endpoint, progress)

    def _claim_retry(self, server_name: str, log_path: Path) -> bool:
        """After a server's first start-up timeout, keeps its log and returns True."""
        if server_name in self.record.retried_starts:
            return False
        self.record.retried_starts.append(server_name)
        log_path.rename(self.directory / f"{server_name}-timeout.log")
        return True

    def _run_arm(self, arm: str) -> None:
        directory = self.gate.results.get_run_directory(self.pair, arm)
        directory.root.mkdir(parents=True, exist_ok=True)
        progress = Progress(f"{self.pair} {arm}")
        summary = RunSummary(0, self.plan.token_zero, key=self.gate.get_key(Artifact(StageName.PAIR, pair=self.pair)))
        with run_server(self.gate, arm, directory.log, progress) as (endpoint, server_record):
            summary.server = server_record
            if endpoint:
                uvloop.run(self._exercise_server(arm, endpoint, summary, progress))
        if shutil.disk_usage(directory.root).free < MIN_FREE_BYTES:
            raise InputError(f"{directory.root}: the disk is full, so the server's log may have lost lines")
        if server_record.start_timed_out and self._claim_retry(arm, directory.log):
            progress.log(f"{server_record.failure}; it will be started once more")
            self.pending_arms.append(arm)  # last, since the other arm's start may warm the caches
            return
        self.record.order.append(arm)
        replay.finalize_run(directory, summary)
        if arm == "baseline" and not endpoint:
            # The machine or the config is at fault. As a failed job, the pair runs again next time.
            raise InputError(f"the baseline did not start. The end of {directory.log}:\n{read_tail(directory.log)}")

    def _run_scorer(self) -> None:
        progress = Progress(f"{self.pair} {SCORER}")
        log_path = self.directory / f"{SCORER}.log"
        with run_server(self.gate, "baseline", log_path, progress) as (endpoint, server_record):
            if endpoint:
                uvloop.run(self._collect_from_baseline(endpoint, progress))
                return
        if not (server_record.start_timed_out and self._claim_retry(SCORER, log_path)):
            raise InputError(f"{log_path}: {server_record.failure}")
        self._run_scorer()

    def run(self) -> PairRecord:
        while self.pending_arms:
            self._run_arm(self.pending_arms.popleft())
        if self.record.order[-1] != "baseline" and any(check.needs_baseline_server() for check in self.checks):
            self._run_scorer()
        return self.record
