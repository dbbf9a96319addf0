"""A gate whose two arms are servers into which a test injects faults."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from unittest import mock

import psutil
import yaml

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext, Settings
from m3gate.artifacts.ids import MODEL, Artifact, StageName
from m3gate.checks.evaluation import evaluate_pair
from m3gate.config.loader import read_config
from m3gate.config.pairs import PairId
from m3gate.pipeline.keys import compute_keys
from m3gate.pipeline.stages import ARM_ARTIFACTS, STAGES
from m3gate.serving import server
from m3gate.serving.server import wait_until_ready
from m3gate.system.outcome import InputError
from support import ROOT, run_cli_json

SERVER = ROOT / "tests" / "fake_server.py"


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _is_running(pid):
    try:
        return str(SERVER) in psutil.Process(pid).cmdline()
    except psutil.Error:
        return False


class FakeGate:
    def __init__(self, directory, tokenizer_file):
        self.directory, self.results = directory, directory / "results" / "gate"
        arms = {
            arm: {
                "command": [sys.executable, str(SERVER), "{port}"],
                "env": {"FAULT_FILE": str(directory / f"{arm}.fault")},
                "watch": [str(SERVER)],
            }
            for arm in ("baseline", "candidate")
        }
        profile = {"concurrency": 2, "duration_s": 1, "max_output": 10, "max_think_s": 0.01}
        self.config = {"arms": arms, "model": {"tokenizer": str(tokenizer_file)}, "probe": {"enabled": False}}
        self.configure(profiles={"load": profile})

    def configure(self, **settings):
        self.config |= settings
        (self.directory / "gate.yaml").write_text(yaml.safe_dump(self.config))

    def inject_fault(self, arm, fault):
        (self.directory / f"{arm}.fault").write_text(fault)

    def configure_profile(self, **settings):
        self.configure(profiles={"load": self.config["profiles"]["load"] | settings})

    def hold_servers(self, after):
        """Servers that start `after` this many others answer one request and then wait for `release_servers`."""
        (self.directory / "hold").write_text(str(after))

    def release_servers(self):
        (self.directory / "hold").unlink(missing_ok=True)

    def run(self, *arguments, **options):
        return run_cli_json("run", "gate.yaml", *arguments, cwd=self.directory, **options)

    def _wait_unless_hung(self, child, *arguments):
        """Reports a timeout as soon as the server says that it hangs, so that no test depends on a real one."""
        wait_until(lambda: child.pid in self.servers)
        return not (self.directory / f"{child.pid}.hung").exists() and wait_until_ready(child, *arguments)

    def prepare(self):
        """Runs the stages before the pairs in this process, which is far quicker than Snakemake."""
        config = read_config(self.directory / "gate.yaml")
        store.save(self.results / "config.json", Settings(config.model_dump(mode="json"), compute_keys(config)))
        context = GateContext.open(self.results)
        for target in (*ARM_ARTIFACTS, MODEL, *STAGES[StageName.PLAN].list_targets(config)):
            STAGES[target.stage].run(context, target)
        return context

    def run_pair(self, profile, index=0, context=None):
        """Runs one pair in this process, and returns its evaluation's judgement."""
        context = context or self.prepare()
        pair = PairId(profile, index)
        with mock.patch.object(server, "wait_until_ready", self._wait_unless_hung), suppress(InputError):
            STAGES[StageName.PAIR].run(context, Artifact(StageName.PAIR, pair=pair))
        evaluation = evaluate_pair(context, pair)
        context.save_artifact(Artifact(StageName.EVALUATE, pair=pair), evaluation)
        return evaluation.judgement

    def start(self, *command):
        command = command or (sys.executable, "-m", "m3gate", "run", "gate.yaml")
        with (self.directory / "gate.log").open("w") as log:
            return subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)

    @property
    def verdict(self):
        path = self.results / "verdict.json"
        return json.loads(path.read_text())["verdict"] if path.exists() else None

    @property
    def servers(self):
        """Every server that was ever started."""
        path = self.directory / "servers.txt"
        return list(map(int, path.read_text().split())) if path.exists() else []

    def wait_for_second_pair(self):
        """Returns once one pair is finished, and the other has a response."""

        def is_serving():
            unfinished = [pair for pair in self.results.glob("pairs/*") if not (pair / "pair.json").exists()]
            logs = [log for pair in unfinished for log in pair.glob("*/requests.jsonl")]
            return len(self.servers) > 2 and any(log.stat().st_size for log in logs)

        wait_until(is_serving)

    def wait_for_servers_to_end(self):
        wait_until(lambda: not any(map(_is_running, self.servers)), 30)

    def assert_rerun_completes(self, *arguments, **options):
        """After a fault in the second pair: no PASS and no server, and a rerun does that pair alone."""
        self.wait_for_servers_to_end()
        self.release_servers()
        assert self.verdict in (None, "INCONCLUSIVE")
        server_count = len(self.servers)
        assert self.run(*arguments, **options)[0] == 0
        assert len(self.servers) == server_count + 2
