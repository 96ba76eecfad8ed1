"""The client's methods for many sandboxes at once, and for the default settings of new ones.

A method that takes a selector returns an outcome for each sandbox, and passes each to `on_outcome` as soon as
it is known. A failure for one sandbox raises nothing: it is in that outcome's `error`.
"""

from __future__ import annotations

import json
from typing import Any, Unpack

from ... import models
from ..events import OnOutcome, outcome_events
from ..methods import call, json_request, long_running
from ..transport import Call, Request, Stream


class FleetMethods:
    @long_running
    def stop_sandboxes(
        self,
        *,
        evict: bool = False,
        dry_run: bool = False,
        on_outcome: OnOutcome = None,
        **select: Unpack[models.SelectorArguments],
    ) -> Stream[list[models.FleetOutcome]]:
        """Stop the sandboxes that meet all the given conditions."""
        return _act("stop", {"select": select, "evict": evict, "dry_run": dry_run}, on_outcome)

    @long_running
    def delete_sandboxes(
        self,
        *,
        purge: bool = False,
        dry_run: bool = False,
        on_outcome: OnOutcome = None,
        **select: Unpack[models.SelectorArguments],
    ) -> Stream[list[models.FleetOutcome]]:
        """Delete the sandboxes that meet all the given conditions."""
        return _act("delete", {"select": select, "purge": purge, "dry_run": dry_run}, on_outcome)

    @long_running
    def upgrade_sandboxes(
        self,
        to: str | None = None,
        *,
        force: bool = False,
        dry_run: bool = False,
        on_outcome: OnOutcome = None,
        **select: Unpack[models.SelectorArguments],
    ) -> Stream[list[models.FleetOutcome]]:
        """Upgrade the sandboxes that meet all the conditions to the image `to`, or each to its own tag."""
        return _act(
            "upgrade", {"select": select, "image": to, "force": force, "dry_run": dry_run}, on_outcome
        )

    @call
    def defaults(self) -> Call[dict[str, Any]]:
        """Return the settings that the operator has chosen as defaults for new sandboxes."""
        return Call(Request("GET", "/defaults"), lambda reply: dict(json.loads(reply.content)))

    @call
    def set_defaults(self, **settings: Unpack[models.ChangeArguments]) -> Call[dict[str, Any]]:
        """Replace all default settings of new sandboxes. This needs the daemon's own token."""
        return Call(json_request("PUT", "/defaults", settings), lambda reply: dict(json.loads(reply.content)))


def _act(action: str, body: dict[str, object], on_outcome: OnOutcome) -> Stream[list[models.FleetOutcome]]:
    return outcome_events(json_request("POST", f"/fleet/{action}", body, idempotent=False), on_outcome)
