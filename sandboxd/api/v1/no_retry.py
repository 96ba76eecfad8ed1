"""Routes that a client must not call again unasked, if the daemon went away in the middle of their work."""

import functools
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

from ...errors import UnavailableError
from ...service.at_most_once import outcome_unknown

P = ParamSpec("P")
T = TypeVar("T")


def not_repeatable(endpoint: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Goes below the route's rule. A call that arrives while the daemon is not ready never gets this far."""

    @functools.wraps(endpoint)
    async def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await endpoint(*args, **kwargs)
        except UnavailableError as error:
            if error.code == "not_ready":
                raise outcome_unknown(error) from error
            raise

    return guarded
