"""Prepares the results directory when a run starts, before its first job."""

import asyncio
import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext, Settings
from m3gate.artifacts.ids import VERDICT
from m3gate.artifacts.layout import ARMS
from m3gate.builders.engine import require_supported_engine
from m3gate.config.pairs import PairId
from m3gate.config.schema import Config
from m3gate.pipeline.archive import archive_pairs, list_removed_pairs
from m3gate.pipeline.migration import migrate_results_without_identity


def _require_usable_url(config: Config, arm: str) -> None:
    """A redirect, a refused key or another model is bad input. Only a pair's node must be able to reach the URL."""
    arm_config = config.get_arm(arm)
    if not arm_config.url:
        return
    from m3gate.client.endpoint import Endpoint, UnreachableError

    endpoint = Endpoint(arm_config.url, config.model.served_name, arm_config.api_key_env)
    # Snakemake may be running an event loop in this thread.
    with contextlib.suppress(UnreachableError), ThreadPoolExecutor(1) as executor:
        executor.submit(asyncio.run, endpoint.fetch_context_limit(config.model.max_context)).result()


def prepare_run(gate: GateContext, rerun_tokens: dict[str, str], invalid_pairs: list[PairId], has_work: bool) -> None:
    """The caller holds the lock of the results directory."""
    results = gate.results
    migrate_results_without_identity(results)
    if has_work:
        results.withdraw_verdict()
        for arm in ARMS:
            require_supported_engine(gate.config, arm)
            _require_usable_url(gate.config, arm)
        archive_pairs(results, [*invalid_pairs, *list_removed_pairs(gate)])
    settings = Settings(gate.config.model_dump(mode="json"), gate.keys, rerun_tokens, gate.identity)
    settings.key = gate.get_key(VERDICT)
    store.save(results.settings, settings)
    shutil.rmtree(results.errors, ignore_errors=True)
