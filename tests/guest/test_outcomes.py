import asyncio

import pytest

from sandboxd.guest.protocol.wire import Refusal
from sandboxd.guest.state.activity import Activity
from sandboxd.guest.state.outcomes import MAX_OUTCOMES, Outcomes
from sandboxd.guest.system import cgroup


def test_a_repeat_runs_only_if_the_first_attempt_cannot_have_arrived(monkeypatch):
    monkeypatch.setattr(cgroup, "user_cpu_seconds", lambda: 0)
    ran = []

    async def handler(channel, request):
        ran.append(request["call_id"])
        return {}

    async def main():
        answer = Outcomes(Activity()).at_most_once(handler)
        await answer(None, {"call_id": "never arrived", "first_sent_ago": 600})
        for number in range(MAX_OUTCOMES + 1):
            await answer(None, {"call_id": number, "first_sent_ago": None})
        await answer(None, {"call_id": 1, "first_sent_ago": 600})
        with pytest.raises(Refusal, match="may have taken effect"):  # its outcome is forgotten
            await answer(None, {"call_id": 0, "first_sent_ago": 600})

    asyncio.run(main())
    assert ran == ["never arrived", *range(MAX_OUTCOMES + 1)]
