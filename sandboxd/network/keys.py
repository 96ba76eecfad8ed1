"""The daemon's one secret key, and what is derived from it."""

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
        return hmac.digest(self._root, json.dumps(purpose).encode(), "sha256")

    def encrypt(self, rule: Secret, value: str) -> str:
        """Bound to its rule, so that editing the database cannot send it elsewhere."""
        nonce = os.urandom(NONCE)
        return base64.b64encode(nonce + self._cipher.encrypt(nonce, value.encode(), _bound(rule))).decode()

    def decrypt(self, rule: Secret, stored: str | None) -> str | None:
        """None if there is none, or it is for another rule or another key."""
        data = base64.b64decode(stored or "")
        try:
            return self._cipher.decrypt(data[:NONCE], data[NONCE:], _bound(rule)).decode() if data else None
        except InvalidTag:
            return None


def _bound(rule: Secret) -> bytes:
    return f"{rule.domain} {rule.header.lower()}".encode()
