"""The bash tool, and what becomes of its commands when something is interrupted."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox_agent import Agent, AgentError, Limits, RunContext
from sandboxd import AsyncClient
from tests.support.daemon import wait_for
from tests.support.model import Reply, bash, tool_use


def exists(box, path):
    return box.exec(["test", "-e", path]).exit_code == 0


def sleeping(box):
    return "sleep 611" in box.exec(["ps"]).stdout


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
    assert "timed out after 1 s" in slow
    assert "137" in greedy and "out of memory" in greedy
    assert lost.startswith("/workspace\n") and "no longer exists" in lost
    assert [result["is_error"] for result in model.results] == [True, False, True, True, False, False]


def test_long_output_is_cut_on_a_character_boundary(run, model, box):
    run(box, bash(r"""python3 -c 'print("a" + "😀" * 100_000, end="")'; printf '\377'"""), "Done.")
    content = model.results[0]["content"]
    assert content.startswith("a😀") and "😀\n[... " in content and "...]\n😀" in content
    assert content.count("\ufffd") == 1 and "😀\ufffd\n" in content
    assert len(content) < 5000 and "was cut" in content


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


def test_calls_of_one_reply_overlap_and_are_answered_in_order(run, model, small):
    calls = Reply(bash("until [ -e /tmp/go ]; do sleep .05; done; echo a"), bash("touch /tmp/go; echo b"))
    run(small, calls, "Done.")
    assert [result["content"][0] for result in model.results] == ["a", "b"]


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
            with pytest.raises(AgentError, match="run in progress"):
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


def test_max_time_kills_the_command(run, small):
    result = run(small, bash("sleep 611"), limits=Limits(max_time=2))
    assert result.status == "max_time"
    assert not sleeping(small)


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


def test_a_deleted_sandbox_ends_the_run(run, model, small):
    small.delete()
    result = run(small, bash("true"), "Never.")
    assert (result.status, len(model.requests)) == ("sandbox_error", 1)
    assert small.name in result.detail
