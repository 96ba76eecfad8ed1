"""The parsers of what E2B's SDKs send: the frames of its RPCs, and uploads."""

import asyncio
import gzip

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.requests import Request

from sandboxd import InvalidRequestError, TooLargeError
from sandboxd.api.bodies import MAX_JSON
from sandboxd.api.e2b.frames import HEADER, read_frames
from sandboxd.api.e2b.uploads import BLOCK, read_uploads

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
steps = st.integers(1, 40)


async def cut(data, step):
    for start in range(0, len(data), step):
        yield data[start : start + step]


def parse(data, step):
    """The messages, and the code of the error that ended them."""

    async def collect():
        messages = []
        try:
            async for message in read_frames(cut(data, step)):
                messages.append(message)
        except (InvalidRequestError, TooLargeError) as error:
            return messages, error.code
        return messages, None

    return asyncio.run(collect())


def framed(messages):
    return b"".join(HEADER.pack(0, len(message)) + message for message in messages)


@seeded
@given(st.lists(st.binary(max_size=30), max_size=6), steps)
def test_messages_survive_any_cutting(messages, step):
    assert parse(framed(messages), step) == (messages, None)


@seeded
@given(st.lists(st.binary(max_size=9), max_size=3), st.binary(min_size=1, max_size=12), steps)
def test_any_bytes_give_the_same_messages_or_a_named_error(messages, noise, step):
    data = framed(messages) + noise
    found, error = parse(data, step)
    assert (found, error) == parse(data, len(data))
    assert found[: len(messages)] == messages and data.startswith(framed(found))
    assert (error is None) == (framed(found) == data)


def test_a_large_frame_is_refused_by_its_header():
    assert parse(HEADER.pack(0, MAX_JSON + 1), 5) == ([], "body_too_large")
    assert parse(framed([b"[" + b"0," * 200_000]), 1 << 20) == ([], "body_too_large")


def upload(body, headers, step):
    """The files that were read to their end, whether an error came, and the size of the largest part."""

    async def collect():
        parts, files, largest = cut(body, step), [], 0

        async def receive():
            part = await anext(parts, b"")
            return {"type": "http.request", "body": part, "more_body": bool(part)}

        scope = {
            "type": "http",
            "headers": [(key.encode(), value.encode()) for key, value in headers.items()],
        }
        try:
            async for name, content in read_uploads(Request(scope, receive)):
                data = [part async for part in content]
                files.append((name, b"".join(data)))
                largest = max([largest, *map(len, data)])
        except InvalidRequestError:
            return files, True, largest
        return files, False, largest

    return asyncio.run(collect())


names = st.text('ab/ é;"=', min_size=1, max_size=8)
contents = st.lists(st.sampled_from([b"\r\n", b"--", b"edge", b"x", b"\0"]), max_size=8).map(b"".join)


@seeded
@given(
    st.lists(st.tuples(names, contents), min_size=1, max_size=3), st.booleans(), steps, st.integers(0, 400)
)
def test_an_upload_is_whole_or_an_error(files, compressed, step, length):
    files = [(name, data.replace(b"--edge", b"--edg")) for name, data in files]
    headers = {"content-type": "multipart/form-data; boundary=edge"}
    form = httpx2.Request(
        "POST", "http://localhost", files=[("file", file) for file in files], headers=headers
    )
    body = gzip.compress(form.read(), mtime=0) if compressed else form.read()
    headers |= {"content-encoding": "gzip"} if compressed else {}
    assert upload(body, headers, step)[:2] == (files, False)
    read, failed, _ = upload(body[:length], headers, step)
    assert read == files[: len(read)] and (failed or read == files)


@pytest.mark.parametrize(
    ("damage", "fails"), [(slice(None), False), (slice(-1), True), (slice(3, None), True)]
)
def test_gzip_is_inflated_in_bounded_parts(damage, fails):
    content = bytes(20 * BLOCK)
    files, failed, largest = upload(gzip.compress(content)[damage], {"content-encoding": "gzip"}, 1 << 20)
    assert (files, failed) == ([] if fails else [("", content)], fails) and largest <= BLOCK


def test_a_form_of_endless_other_fields_is_refused():
    field = b'--edge\r\nContent-Disposition: form-data; name="x"\r\n\r\n\r\n'
    headers = {"content-type": "multipart/form-data; boundary=edge"}
    assert [upload(field * count + b"--edge--", headers, 1 << 20)[1] for count in (100, 101)] == [False, True]
