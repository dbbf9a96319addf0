"""The interface of a check."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from m3gate.checks.pair_evidence import PairEvidence
from m3gate.checks.pair_record import PairRecord
from m3gate.checks.recorder import Recorder
from m3gate.config.pairs import PairId
from m3gate.config.schema import Config
from m3gate.engines.base import Capability

if TYPE_CHECKING:
    from m3gate.client.client import Client
    from m3gate.client.endpoint import Endpoint
    from m3gate.system.progress import Progress
    from m3gate.traffic.model import Plan


@dataclass(frozen=True)
class ServerHandle:
    """An arm's running server, after its load."""

    arm: str
    pair: PairId
    plan: "Plan"
    client: "Client"  # every request that it sends is recorded and scanned
    record: PairRecord
    progress: "Progress"


class Check:
    """Override the methods that the check needs. One instance serves one job.

    Collection needs a server. Evaluation reads only stored evidence, and runs once for each arm, pair or gate.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when the check's evidence or verdict changes, so that nothing stale is reused
    required_capabilities: ClassVar[frozenset[Capability]] = frozenset()  # a missing one gives INCONCLUSIVE

    def __init__(self, config: Config) -> None:
        self.config = config

    def is_enabled(self) -> bool:
        return True

    def find_missing_capabilities(self, arm: str) -> frozenset[Capability]:
        return self.required_capabilities - self.config.get_arm(arm).engine.capabilities

    def evaluate_arm(self, arm: str, recorder: Recorder) -> None:
        """Judges an arm's build before any server starts."""

    async def collect(self, server: ServerHandle) -> Any:
        """Returns JSON data, which `evaluate_pair` finds in `pair.record.evidence[name][arm]`."""

    def needs_baseline_server(self) -> bool:
        """Whether `collect_from_baseline` has work to do, now that both arms have run."""
        return False

    async def collect_from_baseline(self, endpoint: "Endpoint", record: PairRecord, progress: "Progress") -> None:
        """Runs on a baseline server after both arms' `collect`, even if that takes another start."""

    def has_evidence(self, record: PairRecord, arm: str) -> bool:
        """Without evidence from both arms, the result is INCONCLUSIVE and `evaluate_pair` is not called."""
        return type(self).collect is Check.collect or arm in record.evidence.get(self.name, {})

    def evaluate_pair(self, pair: PairEvidence, recorder: Recorder) -> None:
        """Judges one finished pair."""

    def evaluate_gate(self, recorder: Recorder) -> None:
        """Judges all pairs together, from `recorder.judgement`."""
