"""A key for each artifact: a digest of its stage's version, of its inputs' keys and of all else that it depends on.

Snakemake does not notice changed sources or environments. Each rule takes its key as a parameter, so a new key reruns
the rule. Each artifact stores its key, so a job can refuse a stale input.
"""

from m3gate.config.schema import Config
from m3gate.pipeline.stages import STAGES
from m3gate.system import digests


def compute_keys(config: Config) -> dict[str, str]:
    """By `Artifact.name`."""
    keys: dict[str, str] = {}
    for stage in STAGES.values():
        material_digests: dict[object, str] = {}
        for target in stage.list_targets(config):
            scope = (target.arm, target.pair and target.pair.profile)  # the pairs of a profile share their material
            if scope not in material_digests:
                material_digests[scope] = digests.digest_values(stage.get_key_material(config, target))
            input_keys = [keys[artifact.name] for artifact in stage.list_inputs(config, target)]
            keys[target.name] = digests.digest_values(target.name, stage.version, material_digests[scope], input_keys)
    return keys
