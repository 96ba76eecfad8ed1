"""Tells public IP addresses from private, loopback and other restricted ones."""

from ipaddress import IPv4Address, IPv6Address, ip_network

from ..models.destinations import Address

# Our own table, since what the standard library calls global differs between its versions.
_KINDS = {
    "loopback": "127.0.0.0/8 0.0.0.0/8 ::1/128 ::/128",
    "metadata": "169.254.169.254/32 168.63.129.16/32 100.100.100.200/32 192.0.0.192/32 fd00:ec2::254/128",
    "link-local": "169.254.0.0/16 fe80::/10",
    "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7",
    "reserved": "192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 "
    "224.0.0.0/3 2001::/23 2001:db8::/32 3fff::/20",
}
_NETWORKS = [(ip_network(text), kind) for kind, texts in _KINDS.items() for text in texts.split()]
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_IPV6 = ip_network("2000::/3")


def unmap_ipv4(address: Address) -> Address:
    """Return the IPv4 address inside an IPv4-mapped IPv6 address, since that is what would be dialled."""
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def restricted_kind(address: Address) -> str | None:
    """Return the kind of a restricted address, such as "private", or None for a public address."""
    address = unmap_ipv4(address)
    if isinstance(address, IPv6Address):
        inner = IPv4Address(address.packed[12:]) if address in _NAT64 else address.sixtofour
        if inner:  # a NAT64 or 6to4 gateway would forward to this IPv4 address
            return restricted_kind(inner)
    for network, kind in _NETWORKS:
        if address in network:
            return kind
    return "reserved" if address.version == 6 and address not in _GLOBAL_IPV6 else None
