"""Tests the classification of addresses and the network rules. Nothing here opens a connection."""

from ipaddress import IPv4Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from sandboxd.config import Config
from sandboxd.models import Network
from sandboxd.models.destinations import Rule
from sandboxd.network.addresses import restricted_kind
from sandboxd.network.policy import Destination, Policy, Refused, Target

PUBLIC = "93.184.215.14"
KINDS = {
    "loopback": "127.0.0.1 127.255.255.254 0.0.0.0 0.1.2.3 ::1 :: ::ffff:127.0.0.1 64:ff9b::7f00:1",
    "private": "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd12::1 2002:0a00:0001::1",
    "link-local": "169.254.0.1 fe80::1",
    "metadata": "169.254.169.254 ::ffff:a9fe:a9fe 168.63.129.16 100.100.100.200 192.0.0.192 fd00:ec2::254",
    "reserved": "224.0.0.1 255.255.255.255 198.18.0.1 192.0.2.1 ff02::1 fec0::1 ::7f00:1 2001::1",
    None: f"{PUBLIC} 172.32.0.1 100.128.0.1 2606:2800::1 ::ffff:{PUBLIC} 64:ff9b::{PUBLIC}",
}


def verdict(host, port, address=PUBLIC, private=(), this_machine=False, **network):
    policy = Policy(Network(**network), [Rule.parse(text) for text in private])
    try:
        policy.check_before_lookup(Destination(host, port))
        return policy.check(Destination(host, port), Target(ip_address(address), port, this_machine))
    except Refused as error:
        return f"refused: {error}"


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_address(kind):
    assert {text: restricted_kind(ip_address(text)) for text in KINDS[kind].split()} == dict.fromkeys(
        KINDS[kind].split(), kind
    )


@settings(derandomize=True, database=None)
@given(st.ip_addresses(v=4))
def test_an_ipv4_address_is_judged_the_same_inside_ipv6(address: IPv4Address):
    number = int(address)
    spellings = [f"::ffff:{address}", f"64:ff9b::{address}", f"2002:{number >> 16:x}:{number & 65535:x}::"]
    assert {restricted_kind(ip_address(text)) for text in spellings} == {restricted_kind(address)}
    assert address.is_global or restricted_kind(address)


@pytest.mark.parametrize(
    "rule, matching, others",
    [
        (" Example.COM. ", ["example.com:80", "example.com:22"], ["a.example.com:80", "badexample.com:80"]),
        (
            "*.example.com",
            ["a.example.com:443", "a.b.example.com:1"],
            ["example.com:443", "badexample.com:443"],
        ),
        ("example.com:443", ["example.com:443"], ["example.com:80"]),
        ("*:443", ["any.example.com:443"], ["any.example.com:80"]),
        ("bücher.example.com", ["xn--bcher-kva.example.com:80"], ["bucher.example.com:80"]),
        ("93.184.215.0/24:5432", ["db.example.com:5432"], ["db.example.com:80"]),
        ("[2606:2800::/32]:443", [], ["example.com:443"]),
    ],
)
def test_rules(rule, matching, others):
    verdicts = {
        destination: verdict(destination.split(":")[0], int(destination.split(":")[1]), allow=[rule])
        for destination in matching + others
    }
    assert [
        destination
        for destination, reason in verdicts.items()
        if reason == f"`network.allow` has {rule.strip()}"
    ] == matching
    assert all("no rule in `network.allow`" in verdicts[destination] for destination in others)


@pytest.mark.parametrize(
    "rule",
    ["", "https://example.com", "example.com/path", "a.*.com", "*example.com", "a:0", "a:x", "10.0.0.256"],
)
def test_a_rule_that_is_none_is_named(rule):
    with pytest.raises(ValidationError, match=r"is none of example\.com"):
        Network(allow=[rule])


def test_only_the_operator_opens_private_addresses():
    assert "is a private address" in verdict(
        "example.com", 80, "10.0.0.1", allow=["example.com", "10.0.0.0/8"]
    )
    assert "the daemon's own address" in verdict("example.com", 80, this_machine=True)
    for listed in ("mirror.example.com", "10.0.0.0/8", "10.0.0.1:80"):
        assert verdict("mirror.example.com", 80, "::ffff:10.0.0.1", [listed]).endswith(f"has {listed}")
        assert "`none`" in verdict("mirror.example.com", 80, "10.0.0.1", [listed], mode="none")
    assert verdict("mirror.example.com", 81, "10.0.0.1", ["10.0.0.1:80"]).startswith("refused")


def test_a_name_that_no_rule_could_allow_is_not_looked_up():
    with pytest.raises(Refused):
        Policy(Network(allow=["example.com", "192.0.2.0/24:22"]), ()).check_before_lookup(
            Destination("data.example.org", 443)
        )


@pytest.mark.parametrize(
    "setting, value",
    [
        ("egress_allow_private", "http://mirror"),
        ("egress_hosts", "mirror"),
        ("egress_proxy", "socks5://proxy:1080"),
        ("preview_url", "preview.example.com"),
        ("secret_key", "short"),
    ],
)
def test_settings_that_are_none_are_refused(setting, value):
    with pytest.raises(ValidationError, match=setting):
        Config(**{setting: value})
