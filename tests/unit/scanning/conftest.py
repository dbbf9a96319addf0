import pytest

from scan_samples import scan_content


@pytest.fixture(scope="module")
def scan_log_text(tmp_path_factory):
    """Has module scope, so that Hypothesis tests can use it."""
    directory = tmp_path_factory.mktemp("logs")

    def scan_with_rules(content, *rule_files):
        return scan_content(directory, content, "server.log", rule_files)

    return scan_with_rules
