"""Reads certificates, and writes them in the forms that OpenSSL and Java look for."""

import binascii
import hashlib
import re
import struct
from collections.abc import Iterator

PEM = re.compile(rb"-----BEGIN CERTIFICATE-----([\sA-Za-z0-9+/=]+)-----END CERTIFICATE-----")
DER_START = re.compile(rb"(?=\x30\x82(..)\x30[\x81\x82].{1,2}(?:\xa0\x03\x02\x01|\x02))", re.DOTALL)
SEQUENCE, SET, UTF8_STRING, VERSION = 0x30, 0x31, 0x0C, 0xA0
ENCODINGS = {
    0x0C: "utf-8",
    0x13: "ascii",
    0x14: "latin-1",
    0x16: "ascii",
    0x1C: "utf-32-be",
    0x1E: "utf-16-be",
}
KEYSTORE_PASSWORD = "changeit"  # Java's default


def from_pem(text: bytes) -> list[bytes]:
    """Return the certificates in a PEM file, as DER."""
    return [binascii.a2b_base64(body) for body in PEM.findall(text)]


def from_keystore(data: bytes) -> list[bytes]:
    """Return the certificates in Java's `cacerts`. They are plain DER in it, unless it is encrypted."""
    found, end = [], 0
    for match in DER_START.finditer(data):
        if match.start() >= end:
            end = match.start() + 4 + int.from_bytes(match[1])
            found.append(data[match.start() : end])
    return found


def to_keystore(certificates: list[bytes]) -> bytes:
    """Return a JKS file that trusts the certificates."""

    def text(value: str) -> bytes:
        return struct.pack("!H", len(value)) + value.encode()

    body = struct.pack("!III", 0xFEEDFEED, 2, len(certificates)) + b"".join(
        struct.pack("!I", 2) + text(f"ca-{number}") + bytes(8) + text("X.509") + len(der).to_bytes(4) + der
        for number, der in enumerate(certificates)
    )
    salt = KEYSTORE_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite"  # the format's own constant
    return body + hashlib.sha1(salt + body).digest()


def subject_hash(certificate: bytes) -> str:
    """Return the name under which OpenSSL looks for a certificate in a folder, without its `.0`."""
    (_, whole), *_ = _elements(certificate)
    (_, signed), *_ = _elements(whole)
    _serial, _algorithm, _issuer, _validity, subject, *_ = (
        v for tag, v in _elements(signed) if tag != VERSION
    )
    parts = (sorted(_canonical(pair) for _, pair in _elements(part)) for _, part in _elements(subject))
    digest = hashlib.sha1(b"".join(_encode(SET, b"".join(pairs)) for pairs in parts)).digest()
    return digest[3::-1].hex()


def _canonical(pair: bytes) -> bytes:
    """Encode one attribute of a name as OpenSSL compares it: in UTF-8, in lower case, with single spaces."""
    key, (tag, value) = _elements(pair)
    if tag in ENCODINGS:
        tag, value = UTF8_STRING, b" ".join(value.decode(ENCODINGS[tag], "replace").encode().lower().split())
    return _encode(SEQUENCE, _encode(*key) + _encode(tag, value))


def _elements(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the tag and the content of each DER element."""
    while data:
        tag, length, start = data[0], data[1], 2
        if length & 0x80:
            start += length & 0x7F
            length = int.from_bytes(data[2:start])
        yield tag, data[start : start + length]
        data = data[start + length :]


def _encode(tag: int, content: bytes) -> bytes:
    length = len(content).to_bytes((len(content).bit_length() + 7) // 8 or 1)
    return bytes([tag] if len(content) < 0x80 else [tag, 0x80 | len(length)]) + length + content
