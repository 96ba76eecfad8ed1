"""Translating what a new sandbox's files come from: a git repository, a tarball or a snapshot."""

import base64
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from ...errors import InvalidRequestError
from ...models import Name, Settings, Text
from ..translation.calls import Body
from ..translation.options import RULE_SECRET

LOGIN_SECRET = f"{RULE_SECRET}source"  # so a later change of the policy also removes it


class SnapshotSource(Body):
    type: Literal["snapshot"]
    snapshot_id: Name


class Download(Body):
    type: Literal["git", "tarball"]
    url: Text
    depth: int | None = None
    revision: Text | None = None
    username: Text | None = None
    password: Text | None = None

    def added_to(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Add the download to settings, with its host and its login. The caller takes those two away later.

        As on Vercel, the sandbox's policy does not hinder the download. The login never enters the sandbox.
        """
        try:
            parts = urlsplit(self.url)
        except ValueError as error:
            raise InvalidRequestError("invalid_request", f"`source.url` is not a URL: {error}.") from None
        host = parts.netloc.rpartition("@")[2]
        source = self.model_dump(include={"type", "depth", "revision"})
        added: dict[str, Any] = {"source": source | {"url": parts._replace(netloc=host).geturl()}}
        Settings.model_validate(added)  # so that a bad URL is not reported as a bad host
        if (network := settings.get("network")) and network["mode"] != "public":
            added["network"] = {"allow": [*network.get("allow", ()), host]}
        user, password = self.username or unquote(parts.username or ""), unquote(parts.password or "")
        login = f"{user}:{self.password or password}"
        if login != ":":
            if parts.scheme != "https":
                raise InvalidRequestError("invalid_request", "A `source` with a login needs an https URL.")
            secret = {"domain": host, "value": f"Basic {base64.b64encode(login.encode()).decode()}"}
            others = {
                key: rule
                for key, rule in settings.get("secrets", {}).items()
                if (rule["domain"], rule["header"].lower()) != (host, "authorization")
            }
            added["secrets"] = others | {LOGIN_SECRET: secret}
        return settings | added
