"""The guard's decisions. Nothing here opens a connection."""

import pytest

from depute.net.guard import Guard
from depute.protocol.errors import SetupError

NOT_PUBLIC = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1
    168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%eth0 fc00::1 fec0::1 ff0e::1 2001:db8::1 2001::1
    ::ffff:127.0.0.1 ::ffff:8.8.8.8 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::1
    127.1 2130706433 0177.0.0.1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_public_excludes(address):
    assert not Guard(["public"]).allows("files.example.com", address)
    assert not Guard(["public"]).allows(address, address)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1111"])
def test_a_public_address_passes_only_under_public(address):
    assert Guard([" Public "]).allows("files.example.com", address)
    assert not Guard(["10.0.0.0/8"]).allows("files.example.com", address)
    assert not Guard([]).allows("files.example.com", address)


def test_a_range_or_an_address_opens_just_that():
    guard = Guard(["10.1.0.0/16", "[::1]"])
    assert guard.allows("any.example", "10.1.2.3")
    assert guard.allows("::1", "::1")
    assert not guard.allows("any.example", "10.2.0.1")


def test_a_named_host_may_have_any_address_but_its_neighbours_may_not():
    guard = Guard(["Files.Internal", "bücher.example"])
    assert guard.allows("files.internal.", "10.0.0.5")
    assert guard.allows("xn--bcher-kva.example", "10.0.0.5")
    assert not guard.allows("x.files.internal", "10.0.0.5")
    assert not guard.allows("10.0.0.5", "10.0.0.5")
    assert not guard.may_allow("other.internal")


@pytest.mark.parametrize(
    "rule", ["", "https://example.com", "example.com:80", "*.example.com", "10.0.0/8", "10.0.0.256"]
)
def test_a_bad_rule_says_what_a_rule_is(rule):
    with pytest.raises(SetupError, match="takes a host"):
        Guard([rule])
