"""Rules that name places on the network, as people write them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address

FORMS = "example.com, *.example.com, 192.0.2.0/24 or [2001:db8::1], each with an optional :port"


def host_name(text: str) -> str:
    """In the one spelling that rules are compared in. Raises ValueError."""
    with suppress(ValueError):
        return str(ip_address(text.partition("%")[0]))
    with suppress(UnicodeError):
        name = text.removesuffix(".").encode("idna").decode().lower()
        if len(name) <= 253 and re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name):
            return name
    raise ValueError(f"{text[:100]!r} is not a host")


def split_port(text: str) -> tuple[str, int | None]:
    """Raises ValueError."""
    if match := re.fullmatch(r"\[(.*)\](?::(.*))?", text) or re.fullmatch(r"([^:]*):([^:]*)", text):
        if match[2] is not None and not (re.fullmatch("[0-9]{1,5}", match[2]) and 0 < int(match[2]) < 65536):
            raise ValueError(f"{match[2][:100]!r} is not a port")
        return match[1], int(match[2]) if match[2] else None
    return text, None


def join_port(host: str, port: int | None) -> str:
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Rule:
    text: str
    name: str | None
    """May be `*`, or start with `*.`."""
    network: IPv4Network | IPv6Network | None
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Rule":
        """Raises ValueError."""
        text = text.strip()
        with suppress(ValueError):
            place, port = split_port(text)
            with suppress(ValueError):
                return cls(text, None, ip_network(place, strict=False), port)
            wild = "*." if place.startswith("*.") else ""
            name = place if place == "*" else wild + host_name(place.removeprefix(wild))
            if not name.rpartition(".")[2].isdecimal():  # or it is an address, mistyped
                return cls(text, name, None, port)
        raise ValueError(f"{text[:100]!r} is none of {FORMS}")

    def names(self, host: str, port: int) -> bool:
        if not self.name or self.port not in (None, port):
            return False
        return host.endswith(self.name[1:]) if self.name[0] == "*" else host == self.name

    def covers(self, address: Address, port: int) -> bool:
        return bool(self.network and address in self.network) and self.port in (None, port)
