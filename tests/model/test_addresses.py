import pytest

from batchyard.model.addresses import join_host_port, split_host_port


@pytest.mark.parametrize(
    ("host", "text"), [("10.0.0.1", "10.0.0.1:70"), ("head.example", "head.example:70"), ("fd00::1", "[fd00::1]:70")]
)
def test_only_an_ipv6_host_stands_in_brackets(host, text):
    assert join_host_port(host, 70) == text
    assert split_host_port(text) == (host, "70")
