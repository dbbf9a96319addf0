import pytest

from m3gate.config.loader import validate_config
from m3gate.pipeline.resources import compute_pair_threads

ARMS = {"baseline": {"impl": "reference"}, "candidate": {"impl": "reference"}}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 4),
        ({"timing": {"margins": {"tpot_p50_ms": 0.05}}}, 8),
        ({"engine": {"device": "cuda"}}, 8),
        ({"model": {"weights": "./weights"}}, 8),
    ],
)
def test_only_untimed_pairs_of_the_tiny_cpu_model_share_the_machine(tmp_path, settings, expected):
    config = validate_config({"arms": ARMS, **settings}, tmp_path / "gate.yaml")
    assert compute_pair_threads(config, core_count=8) == expected
