"""Parses hosts, ports and the rules that match them, such as `*.example.com:443`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address

FORMS = "example.com, *.example.com, 192.0.2.0/24 or [2001:db8::1], each with an optional :port"


def host_name(text: str) -> str:
    """Normalize a host name or IP address, so that it can be compared. Raises ValueError if it is invalid."""
    with suppress(ValueError):
        return str(ip_address(text.partition("%")[0]))
    with suppress(UnicodeError):
        name = text.removesuffix(".").encode("idna").decode().lower()
        if len(name) <= 253 and re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name):
            return name
    raise ValueError(f"{text[:100]!r} is not a host")


def split_port(text: str) -> tuple[str, int | None]:
    """Split `host`, `host:port` or `[host]:port` into host and port. Raises ValueError for a bad port."""
    if match := re.fullmatch(r"\[(.*)\](?::(.*))?", text) or re.fullmatch(r"([^:]*):([^:]*)", text):
        if match[2] is not None and not (re.fullmatch("[0-9]{1,5}", match[2]) and 0 < int(match[2]) < 65536):
            raise ValueError(f"{match[2][:100]!r} is not a port")
        return match[1], int(match[2]) if match[2] else None
    return text, None


def join_port(host: str, port: int | None) -> str:
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Rule:
    """Matches either a host name or a network, on one port or on any."""

    text: str
    name: str | None
    """A host name, `*` for every name, or `*.example.com` for the names below a domain."""
    network: IPv4Network | IPv6Network | None
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Rule":
        """Parse a rule as a user writes it. Raises ValueError if it is invalid."""
        text = text.strip()
        with suppress(ValueError):
            host, port = split_port(text)
            with suppress(ValueError):
                return cls(text, None, ip_network(host, strict=False), port)
            wildcard = "*." if host.startswith("*.") else ""
            name = host if host == "*" else wildcard + host_name(host.removeprefix(wildcard))
            if not name.rpartition(".")[2].isdecimal():  # a numeric last label means a mistyped address
                return cls(text, name, None, port)
        raise ValueError(f"{text[:100]!r} is none of {FORMS}")

    def matches_name(self, host: str, port: int) -> bool:
        if not self.name or self.port not in (None, port):
            return False
        return host.endswith(self.name[1:]) if self.name[0] == "*" else host == self.name

    def matches_address(self, address: Address, port: int) -> bool:
        return bool(self.network and address in self.network) and self.port in (None, port)
