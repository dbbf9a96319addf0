import pytest

from m3gate.test_lists.devices import matches_device


@pytest.mark.parametrize(
    ("device_name", "matching_scopes"),
    [
        ("NVIDIA H200", "H200 h200 NVIDIA_H200 sm90"),
        ("NVIDIA H20", "H20 sm90"),
        ("NVIDIA GB200", "GB200 sm100"),
        ("NVIDIA H100 80GB HBM3", "H100 sm90"),
        ("NVIDIA H100 PCIe", "H100_PCIe sm90"),
        ("AMD Instinct MI355X", "MI355X"),
        ("CPU", "CPU"),
        ("", ""),
    ],
)
def test_scope_matches_a_whole_device_name_or_an_architecture(device_name, matching_scopes):
    scopes = "H200 h200 NVIDIA_H200 H20 GB200 B200 H100 H100_PCIe MI355X CPU CP NVIDIA PCIe _ sm9 sm90 sm100"
    assert {scope for scope in scopes.split() if matches_device(scope, device_name)} == set(matching_scopes.split())
