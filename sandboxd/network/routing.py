"""Connecting to a destination under a policy: the lookup, the check of each address, and the dial."""

from contextlib import AbstractAsyncContextManager, nullcontext

from anyio.abc import ByteStream

from .dialer import Dialer, Unreachable
from .policy import Destination, Policy, Refused, Target

MAX_TARGETS = 4  # how many of a name's addresses are tried


async def dial_allowed(
    dialer: Dialer,
    policy: Policy,
    destination: Destination,
    *,
    plain_http: bool,
    lookups: AbstractAsyncContextManager[object] | None = None,
) -> tuple[ByteStream, Target | None]:
    """Resolve the name, and connect to the upstream proxy or the first allowed address that answers.

    `lookups` is held during the lookup.
    """
    tunnel_to = None if plain_http else dialer.apply_hosts(destination)
    policy.check_before_lookup(destination)
    try:
        async with lookups or nullcontext():
            targets = await dialer.resolve(destination)
    except Unreachable:
        policy.check(destination, None)
        if dialer.uses_proxy(destination, None):  # on some networks only the proxy has DNS
            return await dialer.dial_proxy(tunnel_to), None
        raise
    *others, last = check_addresses(dialer, policy, destination, targets)[:MAX_TARGETS]
    if dialer.uses_proxy(destination, targets[0]):
        return await dialer.dial_proxy(tunnel_to), targets[0]
    for target in others:
        try:
            return await dialer.dial(target), target
        except Unreachable:
            continue
    return await dialer.dial(last), last


def check_addresses(
    dialer: Dialer, policy: Policy, destination: Destination, targets: list[Target]
) -> list[Target]:
    """Return the allowed addresses, or raise Refused if there are none.

    The upstream proxy picks the address itself, so for it all must be allowed.
    """
    allowed, refusals = [], []
    for target in targets:
        try:
            policy.check(destination, target)
            allowed.append(target)
        except Refused as error:
            refusals.append(error)
    if refusals and (not allowed or dialer.uses_proxy(destination, targets[0])):
        raise refusals[0]
    return allowed
