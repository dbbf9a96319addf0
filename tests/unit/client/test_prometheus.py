"""The Prometheus text parser."""

import pytest

from m3gate.client.prometheus import PrometheusParseError, Sample, parse_samples

SCRAPE = r"""# TYPE vllm:hits_total counter
vllm:hits_total{engine="0",model="a \"b\", c}"} 1e3
other{unterminated 7
vllm:hits_total{engine="1"} +Inf 1700000000
"""


def test_only_the_requested_metrics_are_parsed():
    assert parse_samples(SCRAPE, ("vllm:hits",)) == [
        Sample(2, "vllm:hits_total", {"engine": "0", "model": 'a "b", c}'}, 1000.0),
        Sample(4, "vllm:hits_total", {"engine": "1"}, float("inf")),
    ]


@pytest.mark.parametrize("line", ["hits many", "hits{engine=0} 1", "hits", "hits " + "9" * 400], ids=range(4))
def test_a_malformed_requested_metric_is_an_error(line):
    with pytest.raises(PrometheusParseError):
        parse_samples(line, ("hits",))
