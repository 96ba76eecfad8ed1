import io
from itertools import pairwise

from PIL import Image

from tests.support.model import bash


def count(tag=""):
    """A call whose result is new each time."""
    return bash(f"echo x{tag} >> /tmp/ran; wc -l < /tmp/ran")


def times_run(box):
    return box.exec("cat /tmp/ran").stdout.count("x")


def exists(box, path):
    return box.exec(["test", "-e", path]).exit_code == 0


def sleeping(box):
    return "sleep 611" in box.exec(["ps"]).stdout


def until(path):
    return f"until [ -e {path} ]; do sleep .05; done"


def extend_each_other(requests):
    return all(
        after | {"messages": after["messages"][: len(before["messages"])]} == before
        for before, after in pairwise(requests)
    )


def thoughts(request):
    blocks = (block for message in request["messages"] for block in message["content"])
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


def of_type(events, kind):
    return [event for event in events if event.type == kind]


def picture(width, height):
    Image.new("RGB", (width, height), "teal").save(file := io.BytesIO(), "PNG")
    return file.getvalue()
