"""What each stage depends on besides its input artifacts. The material may not depend on a pair's index."""

import secrets
from pathlib import Path
from typing import Any

import msgspec

from m3gate import bundle
from m3gate.artifacts.ids import Artifact
from m3gate.artifacts.layout import ARMS
from m3gate.builders.engine import digest_engine
from m3gate.builders.environments import digest_pins
from m3gate.builders.hub_revisions import resolve_flag_revisions, resolve_model_revisions, resolve_revision
from m3gate.builders.server_files import digest_server_files
from m3gate.checks.registry import list_check_versions
from m3gate.config.schema import Config, Driver
from m3gate.config.types import Section, is_dataset_name
from m3gate.system import digests
from m3gate.system.outcome import InputError
from m3gate.system.tree_digests import digest_metadata
from m3gate.test_lists.waivers import read_waivers

BUILT_IN_LOG_RULES = bundle.PACKAGE / "engines" / "log_rules"


def _dump(section: Section, *field_names: str) -> dict[str, Any]:
    """All fields, unless some are named."""
    return section.model_dump(mode="json", include=set(field_names) or None)


def describe_nothing(config: Config, target: Artifact) -> object:
    return None


def describe_engine(config: Config, target: Artifact) -> object:
    return digest_engine(config, target.arm)


def describe_sources(config: Config, target: Artifact) -> object:
    arm = config.get_arm(target.arm)
    roots = [root for root in (bundle.KERNELS, arm.source, *arm.patches) if isinstance(root, Path)]
    return [digests.digest_tree(root) for root in roots], _dump(arm, "source", "patches"), arm.package, bool(arm.impl)


def describe_contracts(config: Config, target: Artifact) -> object:
    return _dump(config.get_arm(target.arm), "impl", "contracts", "env"), _dump(config.engine, "device", "env")


def describe_model(config: Config, target: Artifact) -> object:
    if config.model.is_tiny:
        return _dump(config.model), digests.digest_file(bundle.KERNELS / "m3kernels" / "tiny_model.py")
    names = filter(None, (config.model.weights, config.model.tokenizer))
    return _dump(config.model), [digest_metadata(Path(name)) for name in names], resolve_model_revisions(config)


def _digest_traces(path: Path) -> str | None:
    if is_dataset_name(path):
        return resolve_revision(str(path), "dataset")
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    return digest_metadata(path)


def describe_traffic(config: Config, target: Artifact) -> object:
    profile = config.profiles[target.require_pair().profile]
    harness_pins = digest_pins("agentx") if profile.driver == Driver.AGENTX else None
    return _dump(profile), [_digest_traces(path) for path in profile.traces], harness_pins, config.seed


def _describe_server_inputs(config: Config, arm: str) -> object:
    arm_config = config.get_arm(arm)
    if not (arm_config.engine.package or arm_config.watch):
        return secrets.token_hex()  # nothing shows that this command or URL is unchanged
    return digest_server_files(config, arm), resolve_flag_revisions(config, arm)


def describe_servers(config: Config, target: Artifact) -> object:
    server_inputs = [_describe_server_inputs(config, arm) for arm in ARMS]
    return _dump(config, "engine", "arms", "probe"), server_inputs, list_check_versions()


def describe_log_rules(config: Config, target: Artifact) -> object:
    return [digests.digest_tree(path) for path in (BUILT_IN_LOG_RULES, *config.log_rules)]


def describe_criteria(config: Config, target: Artifact) -> object:
    return _dump(config), msgspec.to_builtins(read_waivers(config.waivers))
