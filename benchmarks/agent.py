"""Measures the time that the agent's loop adds to a round, with a scripted model and real commands."""

import statistics
import time
from itertools import pairwise

from sandbox_agent import Agent, Conversations, RunContext
from tests.agent.helpers import extend_each_other
from tests.support.daemon import Daemon
from tests.support.model import Reply, ScriptedModel, bash, thinking

from .report import verdict

ROUNDS = 300
TARGET_MS = 15


class TimedModel(ScriptedModel):
    """Notes when each request arrives, and when the server has its answer ready."""

    def __init__(self) -> None:
        super().__init__()
        self.spans: list[tuple[float, float]] = []

    def answer(self, *request):
        arrived = time.perf_counter()
        answer = super().answer(*request)
        self.spans.append((arrived, time.perf_counter()))
        return answer


def run(daemon: Daemon) -> bool:
    box = daemon.client.sandbox("agent")
    conversations = Conversations(f"sqlite:///{daemon.data_dir}/conversations.db")
    commands = []
    with TimedModel() as model:
        agent = Agent(client=model.client(), conversations=conversations)
        model.script(
            *(Reply(thinking(f"Next is {n}."), bash(f"seq {n} {n + 49}")) for n in range(ROUNDS)), "Done."
        )
        result = agent.run_sync("Count.", context=RunContext(box))
        assert (result.status, result.rounds) == ("completed", ROUNDS + 1), result
        assert all(block["content"].startswith(f"{n}\n") for n, block in enumerate(model.results))
        extends = extend_each_other(model.requests)
        rounds = [(arrived - ready) * 1000 for (_, ready), (arrived, _) in pairwise(model.spans)]

        for n in range(ROUNDS):
            time.sleep(0.02)  # as between rounds, so that the next shell is ready
            began = time.perf_counter()
            box.exec(f"seq {n} {n + 49}", shell="bare").check()
            commands.append((time.perf_counter() - began) * 1000)

        model.spans.clear()
        model.script(Reply(*(bash("sleep 1") for _ in range(3))), "Done.")
        assert agent.run_sync("Wait.", context=RunContext(box)).status == "completed"
        three = model.spans[1][0] - model.spans[0][1]
    box.delete()

    added = statistics.median(rounds) - statistics.median(commands)
    print(f"{f'{ROUNDS} rounds':36}{'median ms':>10}{'p95 ms':>9}")
    for label, ms in {
        "a round, less the model's time": rounds,
        "its command, run directly": commands,
    }.items():
        print(f"{label:36}{statistics.median(ms):10.1f}{statistics.quantiles(ms, n=20)[-1]:9.1f}")
    print(f"{'added by the loop and the SDK':36}{added:10.1f}")
    print(f"three one-second calls in one round: {three:.2f} s")
    verdicts = [
        verdict("every request extends the one before", extends),
        verdict(f"the loop adds under {TARGET_MS} ms a round", added < TARGET_MS),
        verdict("three one-second calls in under 1.25 s", three < 1.25),
    ]
    return all(verdicts)
