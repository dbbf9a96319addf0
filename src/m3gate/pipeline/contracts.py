"""The workflow's `check` stage: runs the contracts on one arm's build."""

from pathlib import Path

from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.builders.kernels import Manifest
from m3gate.checks.attempts import record_contract_failures
from m3gate.kernel_runner.contracts import ENGINE_IMPL, SERVING_OPS, ContractReport, ContractSuite, Provider
from m3gate.serving.launch import build_arm_env, get_arm_python
from m3gate.system.outcome import InputError


def _mark_source_providers(report: ContractReport, manifest: Manifest, site: Path) -> None:
    """Sets `from_source`, and makes each file under `site` relative to it."""
    for provider in report.providers.values():
        if provider.file and Path(provider.file).is_relative_to(site):
            provider.file = Path(provider.file).relative_to(site).as_posix()
            provider.from_source = provider.file in manifest.installed_files


def _run_suite(gate: GateContext, target: Artifact, impl: str, manifest: Manifest) -> ContractReport:
    arm = target.arm
    site = gate.results.get_site_directory(arm).resolve()
    suite = ContractSuite(
        get_arm_python(gate, arm),
        build_arm_env(gate, arm),
        impl,
        gate.results.get_log_path(target.job_name),
        runs_cases=gate.config.get_arm(arm).contracts,
    )
    report = suite.run()
    if suite.harness_directory.parent != site:
        raise InputError(f"the {arm} imports {suite.harness_directory}, not the build in {site}; check its PYTHONPATH")
    if gate.config.engine.device == "cuda" and report.device == "CPU":
        raise InputError("engine.device is cuda, but the engine's torch finds no GPU")
    _mark_source_providers(report, manifest, site)
    return report


def create_contract_report(gate: GateContext, target: Artifact) -> ContractReport:
    """With the contracts disabled, the report only names the provider of each op."""
    arm = gate.config.get_arm(target.arm)
    manifest = gate.load_fresh_artifact(Artifact(StageName.BUILD, target.arm), Manifest)
    report = ContractReport(arm.label, None, [])
    if arm.impl and arm.contracts:
        report = _run_suite(gate, target, arm.impl, manifest)
        record_contract_failures(gate, target.arm, report)
    elif arm.impl == ENGINE_IMPL:
        report.providers = {op: Provider(ENGINE_IMPL) for op in SERVING_OPS}
    elif arm.impl:
        report.providers = _run_suite(gate, target, arm.impl, manifest).providers
    return report
