"""The `web_search` tool, which the provider runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ..context import RunContext
from ..errors import AgentError, check_count
from ..history.entries import Json
from ..runner.outcomes import Outcome
from ..runner.state import Invocation, Tool


@dataclass(frozen=True, kw_only=True)
class Location:
    """The user's approximate location, which makes search results more relevant."""

    city: str | None = None
    region: str | None = None
    country: str | None = None
    """Two letters, as in ISO 3166-1."""
    timezone: str | None = None
    """Such as Europe/Paris."""


class WebSearch(Tool[RunContext]):
    """Lets the model search the web, at most `max_uses` times in each request."""

    name = "web_search"

    def __init__(
        self,
        *,
        max_uses: int | None = 5,
        location: Location | None = None,
        allowed_domains: Sequence[str] = (),
        blocked_domains: Sequence[str] = (),
    ) -> None:
        check_count(max_uses, "max_uses")
        if isinstance(allowed_domains, str) or isinstance(blocked_domains, str):
            raise AgentError("Give the domains as a list.")
        if allowed_domains and blocked_domains:
            raise AgentError("Give `allowed_domains` or `blocked_domains`, not both.")
        known = {key: value for key, value in asdict(location or Location()).items() if value}
        self._options = {
            "max_uses": max_uses,
            "user_location": {"type": "approximate", **known} if known else None,
            "allowed_domains": list(allowed_domains),
            "blocked_domains": list(blocked_domains),
        }

    def _definition(self) -> Json:
        options = {key: value for key, value in self._options.items() if value}
        return {"type": "web_search_20250305", "name": self.name, **options}

    async def _run(self, invocation: Invocation) -> Outcome:
        return Outcome("Not run: this provider does not search.", is_error=True)
