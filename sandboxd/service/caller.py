"""Who is making a call, and what their token permits."""

from copy import copy

from ..db import snapshots
from ..db.names import CreatorsPatterns
from ..db.tables import SnapshotRow
from ..errors import PermissionDeniedError
from ..lifecycle import Context
from ..models import Grant, check_name
from ..names import matches_any


class Caller:
    """A service function gets the `Context` from one of the `authorize` methods, which checks the token.

    `name` is what the client calls itself, if anything. A sandbox shows it as its latest `caller`.
    With `keeps_snapshots`, a limited token still reaches the snapshots of deleted sandboxes that it created.
    """

    def __init__(self, ctx: Context, grant: Grant, name: str = "", *, keeps_snapshots: bool = False) -> None:
        self._ctx, self.grant, self.name = ctx, grant, name
        self._patterns = CreatorsPatterns(grant.sandboxes, grant.name) if keeps_snapshots else grant.sandboxes
        self.audit_details: dict[str, str] = {}
        self.audit_sandbox: str | None = None
        self.audit_as_routine = False

    @property
    def token_name(self) -> str | None:
        """The name of the caller's limited token, against whose caps its new sandboxes count."""
        return None if self.grant.operator else self.grant.name

    def audit(self, **details: str | None) -> None:
        """Add ids, paths or names of settings to the audit entry, but never values, which may be secret."""
        self.audit_details |= {key: text for key, text in details.items() if text}

    def bind_to_session(self, session_id: str) -> None:
        """Make later calls fail with `session_ended` once that session is over, and not wake the sandbox."""
        self._ctx = copy(self._ctx)
        self._ctx.only_session = session_id

    def authorize_read(self, sandbox: str) -> Context:
        """Permit a call that neither changes nor wakes a sandbox. A refusal does not tell if it exists."""
        if not (grant := self.grant).covers(sandbox):
            detail = f"The token {grant.name!r} is for {', '.join(grant.sandboxes)}, "
            raise PermissionDeniedError("sandbox_not_allowed", f"{detail}and not for {sandbox[:200]!r}.")
        return self._ctx

    def authorize_use(self, sandbox: str) -> Context:
        """Permit a call that changes a sandbox or may wake it. This serves the rules USES and CHANGES."""
        ctx = self.authorize_read(sandbox)
        self.refuse_read_only()
        return ctx

    async def authorize_file_change(self, sandbox: str) -> Context:
        """Like `authorize_use`, and record this caller as the latest who may have changed the files."""
        ctx = self.authorize_use(sandbox)
        await ctx.sessions.note_caller(sandbox, check_name(self.name, "caller's name") if self.name else "")
        return ctx

    async def authorize_snapshot(self, snapshot_id: str) -> Context:
        """Permit reading a snapshot. For a token that does not cover it, the snapshot does not exist."""
        if "*" not in self.grant.sandboxes:
            await self.load_snapshot(snapshot_id)
        return self._ctx

    async def load_snapshot(self, snapshot_id: str) -> tuple[Context, SnapshotRow]:
        """Like `authorize_snapshot`, but also return the snapshot."""
        return self._ctx, await self._ctx.db(snapshots.get, snapshot_id, self._patterns)

    def authorize_search(self) -> tuple[Context, list[str]]:
        """Permit any token. The function must then show only the sandboxes that match the patterns."""
        return self._ctx, self._patterns

    def authorize_template(self, template: str) -> Context:
        """Permit reading a template, and creating sandboxes from it."""
        if not matches_any(template, self.grant.templates):
            detail = f"The template {template!r} has not been granted to the token {self.grant.name!r}."
            raise PermissionDeniedError("template_not_allowed", detail)
        return self._ctx

    def authorize_operator(self) -> Context:
        if not self.grant.operator:
            detail = f"This call needs the daemon's own token, and {self.grant.name!r} is a limited token."
            raise PermissionDeniedError("operator_only", detail)
        return self._ctx

    def refuse_read_only(self) -> None:
        if self.grant.read_only:
            raise PermissionDeniedError(
                "read_only_token",
                f"The token {self.grant.name!r} is read-only, and this call could change or wake a sandbox. "
                "It can read files in snapshots.",
            )
