import asyncio
import json
from socket import SHUT_RDWR

import pytest
from websockets import InvalidStatus
from websockets.sync.client import connect

from sandboxd import AsyncClient, CommandInterruptedError, InvalidRequestError, NotFoundError
from tests.support.boxes import fails, run, wait_until_stopped
from tests.support.daemon import wait_for


def until(terminal, text):
    shown = b""
    while text.encode() not in shown:
        shown += terminal.read(timeout=60) or pytest.fail(f"it ended after {shown}")
    return shown.decode(errors="replace")


def test_a_shell_with_job_control_a_size_and_an_exit_code(box):
    with box.attach(box.open_terminal(cols=100, rows=30).id) as terminal:
        terminal.write("stty size; echo $TERM $(id -un) $PWD\n")
        assert "30 100" in until(terminal, "xterm-256color sandbox /workspace")
        terminal.resize(120, 40)
        terminal.write("stty size; sh -c 'echo $((6*7)); exec yes'\n")
        assert "40 120" in until(terminal, "42\r\ny")
        terminal.write("\x03")
        terminal.write("echo code $?\n")
        until(terminal, "code 130")
        terminal.write("exit 5\n")
        assert b"exit" in b"".join(terminal) and terminal.exit_code == 5


@pytest.mark.slow
def test_it_goes_on_while_detached_and_ends_with_the_session(small):
    assert small.open_terminal("main").created
    with small.attach("main") as first:
        first.write("X=kept; echo $((1+1))st\n")
        until(first, "2st")
    assert not small.open_terminal("main").created
    with small.attach("main") as replayed, small.attach("main", offset=first.offset) as resumed:
        resumed.write("echo $X$X\n")
        assert "2st" in until(replayed, "keptkept") and "2st" not in until(resumed, "keptkept")
        assert [(each.id, each.attached) for each in small.terminals()] == [("main", 2)]
        small.stop()
        with fails(CommandInterruptedError, "interrupted"):
            list(resumed)
    assert small.terminals() == [] and small.info().state == "stopped"
    with fails(NotFoundError, "terminal_not_found", "end when the sandbox stops"):
        small.attach("main")


def test_no_output_is_lost_while_attached_and_little_is_kept_otherwise(small):
    small.open_terminal("long", command="read go; seq 200000")
    with small.attach("long") as terminal:
        terminal.write("\n")
        assert b"".join(terminal).split() == [b"%d" % n for n in range(1, 200001)]
    with small.attach("long") as late:
        assert len(b"".join(late)) == 128 << 10 and (late.offset, late.exit_code) == (terminal.offset, 0)


def test_closing_ends_all_on_it_and_one_that_is_only_open_keeps_nothing_awake(small):
    small.open_terminal("main", command="nohup sleep 777 & sleep 778")
    wait_for(lambda: "sleep 778" in run(small, "ps").replace("& sleep 778", ""))
    small.close_terminal("main")
    assert "sleep 77" not in run(small, "ps")
    with fails(InvalidRequestError, "unknown_user"):
        small.open_terminal(user="ghost")
    small.attach(small.open_terminal().id).close()
    small.update(idle_timeout=0.5)
    wait_until_stopped(small)


def test_a_client_that_left_with_keys_unread_is_detached(small):
    small.open_terminal("deaf", command="stty raw -echo; echo ready; sleep 9999")
    with small.attach("deaf") as terminal:
        until(terminal, "ready")
        terminal.write(bytes(1 << 20))
        terminal._socket.socket.shutdown(SHUT_RDWR)
    wait_for(lambda: small.terminals()[0].attached == 0)


def test_the_socket_needs_the_token_and_says_what_it_takes(daemon, small):
    small.open_terminal("main")
    url = f"ws{daemon.url[4:]}/v1/sandboxes/{small.name}/terminals/main/attach"
    token = {"authorization": f"Bearer {daemon.token}"}
    for headers, query, status in (({}, "", "401"), (token, "?offset=-1", "422")):
        with pytest.raises(InvalidStatus, match=status):
            connect(url + query, additional_headers=headers, proxy=None).__enter__()
    with connect(url, additional_headers=token, proxy=None) as socket:
        socket.send("ls\n")
        [problem] = [json.loads(message) for message in socket if isinstance(message, str)]
    assert (problem["type"], problem["code"]) == ("error", "invalid_request")


def test_the_async_client(daemon, small, tmp_path):
    async def use():
        async with AsyncClient(daemon.url, daemon.token) as client:
            box = await client.sandbox(small.name)
            await box.open_terminal("main", command="read word; mkdir /out; stty size > /out/$word")
            async with await box.attach("main") as terminal:
                await terminal.resize(50, 10)
                await terminal.write("size\n")
                assert b"".join([data async for data in terminal]) == b"size\r\n"
            await box.download_folder("/out", tmp_path)
            await box.upload_folder(tmp_path, "/in")
            return await box.read_file("/in/size")

    assert asyncio.run(use()) == b"10 50\n"


def test_backspace_erases_a_whole_character(small):
    with small.attach(small.open_terminal(command="head -1 > /typed").id) as terminal:
        terminal.write("aé\x7fb\n")
        list(terminal)
    assert small.read_file("/typed") == b"ab\n"
