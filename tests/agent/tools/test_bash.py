"""The bash tool, and what becomes of its commands when something is interrupted."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox_agent import Agent, AnthropicBash, ConversationBusyError, RunContext
from sandboxd import AsyncClient
from tests.agent.helpers import exists, of_type, picture, sleeping, until
from tests.support.daemon import wait_for
from tests.support.model import Reply, bash, tool_use


def test_results_say_how_a_command_ended(run, model, box):
    box.update(memory_mb=128)
    run(
        box,
        bash("echo out; echo err >&2; exit 3"),
        bash("true"),
        bash("echo hi; sleep 611", timeout=1),
        bash("python3 -c 'b\"x\" * (1 << 30)'"),
        bash("mkdir /tmp/gone; cd /tmp/gone; rmdir /tmp/gone"),
        bash("pwd"),
        "Done.",
    )
    failed, silent, slow, greedy, _, lost = (result["content"] for result in model.results)
    assert failed == "out\n[stderr]\nerr\n[Exit code 3.]"
    assert silent == "[Exit code 0.]"
    assert "timed out" in slow
    assert "137" in greedy and "out of memory" in greedy
    assert lost.startswith("/workspace\n") and "does not exist" in lost
    assert [result["is_error"] for result in model.results] == [True, False, True, True, False, False]


def test_long_output_goes_to_a_file_and_is_cut_on_a_character_boundary(run, model, box):
    run(box, bash(r"""python3 -c 'print("a" + "😀" * 100_000, end="")'; printf '\377'"""), "Done.")
    content = model.results[0]["content"]
    assert content.startswith("a😀") and "😀\n[... " in content and "...]\n😀" in content
    assert content.count("\ufffd") == 1 and "😀\ufffd\n" in content and len(content) < 5000
    path = re.search(r"is in (\S+)", content)[1]
    assert box.read_file(path).decode() == "a" + "😀" * 100_000 + "\ufffd"


def test_a_flood_of_output_is_bounded(run, model, idle_box):
    run(idle_box, bash("head -c 40000000 /dev/zero | tr '\\0' y; echo END"), "Done.")
    assert "END\n[Exit code 0. The middle of the output is lost" in model.results[0]["content"]
    assert sum(len(event.delta) for event in of_type(run.events, "tool_output")) == 1 << 20


def test_anthropics_bash_runs_in_order_and_restarts(run, model, idle_box):
    first = Reply(bash("sleep .3; cd /tmp; export A=1"), bash("echo $PWD $A"))
    run(
        idle_box,
        first,
        tool_use("bash", {"restart": True}),
        bash("echo $PWD $A"),
        "Done.",
        tools=[AnthropicBash()],
    )
    assert model.requests[0]["tools"] == [{"type": "bash_20250124", "name": "bash"}]
    assert [result["content"].split("\n")[0] for result in model.results[1::2]] == ["/tmp 1", "/"]


def test_bad_calls_are_explained_to_the_model(run, model, idle_box):
    calls = {
        "`command`: Field required": tool_use("bash", {}),
        "`command`: Input should be a valid string": bash(["ls"]),
        "`timeout`": bash("ls", timeout=-1),
        "`cwd`": bash("ls", cwd="/"),
        "NUL": bash("echo \0"),
        "no tool 'python'": tool_use("python", {}),
    }
    assert run(idle_box, Reply(*calls.values()), "Sorry.").status == "completed"
    for why, result in zip(calls, model.results, strict=True):
        assert result["is_error"] and why in result["content"]


def test_calls_of_one_reply_overlap_and_are_answered_in_order(run, model, idle_box):
    meet = until("/tmp/a") + "; " + until("/tmp/b") + "; " + until("/tmp/c")
    run(idle_box, Reply(*(bash(f"touch /tmp/{n}; {meet}; echo {n}", timeout=2400) for n in "abc")), "Done.")
    assert [result["content"][0] for result in model.results] == ["a", "b", "c"]
    assert len(model.requests[-1]["messages"]) == 3
    assert "at the same time" in model.requests[0]["tools"][0]["description"]


def test_an_agent_can_have_its_calls_run_in_order(run, model, idle_box):
    run(idle_box, Reply(bash("sleep .3; touch /tmp/a"), bash("ls /tmp/a")), "Done.", sequential=True)
    assert not model.results[1]["is_error"]
    assert "one after another" in model.requests[0]["tools"][0]["description"]


@pytest.mark.slow
def test_each_conversation_has_its_own_shell(model, box):
    agent, context = Agent(client=model.client()), RunContext(box)

    def say(conversation, command):
        model.script(tool_use("bash", {"command": command}, id=f"toolu_{len(command)}"), "Done.")
        agent.run_sync("Do it.", context=context, conversation=conversation)
        return model.results[-1]["content"].splitlines()[0]

    say("one", "cd /tmp; export WHO=one")
    assert say("one", "echo $PWD:$WHO") == "/tmp:one"
    assert say("two", "echo $PWD:$WHO") == "/workspace:"  # the same tool-use id, and yet no replay


@pytest.mark.parametrize("blocking", [True, False])
def test_interrupt_the_first_of_two_calls_then_continue(model, daemon, small, blocking):
    first, second = (
        bash("echo 1 >> /tmp/ran; touch /tmp/1; sleep 611"),
        bash("echo 2 >> /tmp/ran; touch /tmp/2"),
    )
    model.script(Reply(first, second), "Carrying on.")

    async def story():
        async with AsyncClient(daemon.url, daemon.token) as client, model.client() as model_client:
            agent = Agent(client=model_client)
            context = RunContext(small if blocking else await client.sandbox(small.name))
            running = asyncio.create_task(agent.run("Do both.", context=context, conversation="c"))
            await asyncio.to_thread(wait_for, lambda: exists(small, "/tmp/2") and sleeping(small))
            with pytest.raises(ConversationBusyError, match="run in progress"):
                await agent.run("Me too.", context=context, conversation="c")
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            return await agent.run("Go on.", context=context, conversation="c")

    assert asyncio.run(story()).status == "completed"
    assert [result["tool_use_id"] for result in model.results] == [first["id"], second["id"]]
    assert "interrupted" in model.results[0]["content"]
    assert sorted(small.read_file("/tmp/ran").split()) == [b"1", b"2"]
    assert not sleeping(small)


@pytest.mark.slow
def test_a_command_outlasts_a_killed_daemon_and_runs_once(run, model, new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a")
    command = "echo x >> /tmp/ran; until [ -e /tmp/go ]; do sleep .05; done; cat /tmp/ran"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, box, bash(command, timeout=120), "Done.")
        wait_for(lambda: exists(box, "/tmp/ran"))
        daemon.kill()
        daemon.start()
        box.write_file("/tmp/go", "")
        assert running.result().status == "completed"
    assert model.results[0]["content"] == "x\n[Exit code 0.]"


def test_the_model_is_told_of_a_command_cut_off_by_a_stop(run, model, small):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, small, bash("sleep 611"), bash("echo back"), "Done.")
        wait_for(lambda: sleeping(small))
        small.stop()
        assert running.result().status == "completed"
    assert [result["is_error"] for result in model.results] == [True, False]
    assert "Processes are not" in model.told


def test_a_deleted_sandbox_ends_the_run(run, model, small):
    result = run(small, lambda _: small.delete() or bash("true"), "Never.")
    assert (result.status, len(model.requests)) == ("sandbox_error", 1)
    assert small.name in result.detail


def test_the_model_gets_plain_text_and_no_binary_output(run, model, idle_box):
    idle_box.write_file("/tmp/a.png", picture(300, 300))
    run(idle_box, Reply(bash(r"printf '\033[31mred\033[0m\n10%%\r100%%\n'"), bash("cat /tmp/a.png")), "Done.")
    colours, binary = (result["content"] for result in model.results)
    assert colours.startswith("red\n100%\n") and "Binary output" in binary and "IHDR" not in binary


def test_a_test_that_fails_again_in_another_time_is_a_repetition_but_polling_is_not(run, model, idle_box):
    polls = [bash("sleep 0; echo running") for _ in range(4)]
    failures = [bash("echo 1 failed in 0.$$s; exit 1") for _ in range(3)]
    assert run(idle_box, *polls, *failures).status == "repetition" and len(model.requests) == 7
