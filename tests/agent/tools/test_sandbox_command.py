"""The `sandbox` command that the model runs through bash, here in BusyBox."""

import base64
import io

import pytest
from PIL import Image
from pypdf import PdfWriter

from sandbox_agent import Ask, Bash, Deny, Hooks
from sandbox_agent.history.transcript import FOLDER
from tests.agent.helpers import extend_each_other, of_type, picture
from tests.support.model import Failure, Reply, bash


def pdf(pages):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(72, 72)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def test_view_shows_images_and_pdfs_and_names_what_it_cannot(run, model, idle_box):
    files = {"wide one.png": picture(9000, 90), "a.pdf": pdf(2), "long.pdf": pdf(101), "b.txt": b"text"}
    for name, data in (files | {"cut.png": picture(500, 500)[:200]}).items():
        idle_box.write_file(f"/tmp/{name}", data)
    refused = "for name in long.pdf b.txt cut.png none; do sandbox view $name; done"
    steps = bash("cd /tmp; sandbox view 'wide one.png' a.pdf; exit 3"), bash(refused), "Seen."
    assert run(idle_box, *steps).status == "completed"

    image, document = model.media
    assert Image.open(io.BytesIO(base64.b64decode(image["source"]["data"]))).size == (1568, 16)
    assert base64.b64decode(document["source"]["data"]) == files["a.pdf"]
    for words in ("has 101 pages", "b.txt is not a PDF", "cut.png is damaged", "/tmp/none"):
        assert words in model.told
    assert extend_each_other(model.requests)


def test_old_images_make_room_for_new_ones_and_go_first_in_an_overflow(run, model, idle_box):
    idle_box.write_file("/tmp/a.pdf", pdf(60))
    idle_box.write_file("/tmp/b.pdf", pdf(61))
    first = run(
        idle_box, bash("sandbox view /tmp/a.pdf"), bash("echo kept; sandbox view /tmp/b.pdf"), "Seen."
    )
    assert [base64.b64decode(each["source"]["data"]) for each in model.media] == [pdf(61)]

    too_long = Failure(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum")
    assert run(idle_box, too_long, "Done.", conversation=first.conversation).status == "completed"
    assert not model.media and "kept" in str(model.results)


def test_a_service_and_its_private_link_outlast_an_evict(run, model, small):
    small.update(services={"mine": {"command": "sleep 611"}})
    start = "echo hello > index.html; sandbox service start web --port 8000 'httpd -f -p 8000'"
    commands = f"{start} && sandbox expose 8000 && sandbox snapshot first try", "sandbox service stop mine"
    run(small, *map(bash, commands), lambda _: f"Open {small.ports()[0].link}")

    [port], [preview] = small.ports(), of_type(run.events, "preview")
    assert not port.public and preview.link == port.link and port.link in model.results[0]["content"]
    assert port.link.rpartition("=")[2] not in small.exec(f"cat {FOLDER}/*.jsonl").check().stdout
    assert "You have no service agent-mine" in model.told
    assert "agent-first-try" in [snapshot.label for snapshot in small.snapshots()]
    small.stop(evict=True)
    assert small.exec("until wget -qO- localhost:8000; do sleep .1; done", timeout=60).stdout == "hello\n"
    assert sorted(small.info().services) == ["agent-web", "mine"]


@pytest.mark.parametrize(("verdict", "words"), [(Deny("No links."), "No links."), (Ask(), "user's approval")])
def test_hooks_see_a_request_that_a_script_hides(run, model, idle_box, verdict, words):
    idle_box.write_file("/tmp/hidden", "sandbox expose 8000")
    hooks = Hooks(before_tool=lambda call, _: verdict if "expose" in call.input["command"] else None)
    run(idle_box, bash("sh /tmp/hidden"), "Done.", hooks=hooks)
    assert words in model.told and not idle_box.ports()


def test_parallel_calls_get_their_own_replies_and_no_port_becomes_public(run, model, idle_box):
    idle_box.write_file("/tmp/a.png", picture(3, 2))
    run(idle_box, Reply(bash("sandbox expose 8000 --public"), bash("sandbox view /tmp/a.png")), "Done.")
    refused, shown = model.results
    assert "not one of these" in refused["content"] and not idle_box.ports()
    assert [block["type"] for block in shown["content"]] == ["text", "image"]


def test_an_approval_covers_only_the_requests_that_the_user_saw(run, model, small):
    small.write_file("/tmp/hidden", "sandbox expose 80")
    options = {"tools": [Bash(needs_approval=True)], "conversation": "c"}
    [call] = run(small, bash("sandbox expose 8000\nsh /tmp/hidden"), **options).pending
    run(small, "Done.", prompt=None, approvals={call.id: True}, **options)
    assert [port.port for port in small.ports()] == [8000] and "user's approval" in model.told
