"""Derives keys from the daemon's secret key, and encrypts the values of secrets."""

import base64
import hmac
import json
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..models import Secret

NONCE = 12


class Keys:
    def __init__(self, secret_key: str) -> None:
        self._root = secret_key.encode()
        self._cipher = AESGCM(self.derive("secrets"))

    def derive(self, *purpose: object) -> bytes:
        """Return a 32-byte key that is different for each `purpose`."""
        return hmac.digest(self._root, json.dumps(purpose).encode(), "sha256")

    def encrypt(self, rule: Secret, value: str) -> str:
        """Encrypt a secret's value for the database.

        The ciphertext is bound to the rule's domain and header, so that editing the database cannot send the
        value elsewhere.
        """
        nonce = os.urandom(NONCE)
        ciphertext = self._cipher.encrypt(nonce, value.encode(), _binding(rule))
        return base64.b64encode(nonce + ciphertext).decode()

    def decrypt(self, rule: Secret, stored: str | None) -> str | None:
        """Return a secret's value, or None if none is stored or it was encrypted for another rule or key."""
        data = base64.b64decode(stored or "")
        try:
            return self._cipher.decrypt(data[:NONCE], data[NONCE:], _binding(rule)).decode() if data else None
        except InvalidTag:
            return None


def _binding(rule: Secret) -> bytes:
    return f"{rule.domain} {rule.header.lower()}".encode()
