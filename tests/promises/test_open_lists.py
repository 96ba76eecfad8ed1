"""Today's client accepts values that a later daemon may add to a list, such as a new `state`."""

import importlib
import json
import typing
import warnings

import pytest
from pydantic import BaseModel, ValidationError

from sandboxd import Client, InvalidRequestError, ServerError, models
from sandboxd.client.methods import parse_as
from sandboxd.client.transport import Call, RawReply
from sandboxd.link import parse
from sandboxd.models.base import Reply


def test_the_client_passes_new_values_on(daemon, small):
    small.update(services={"web": {"command": "sleep 600"}}, network={"allow": ["example.com"]})

    def from_the_future(call):
        def parse(reply):
            text = reply.content.decode()
            for old in (
                '"state":"running"',
                '"origin":"created"',
                '"mode":"allowlist"',
                '"type":"directory"',
            ):
                text = text.replace(old, old.partition(":")[0] + ':"new"')
            return call.parse(reply._replace(content=text.encode()))

        return daemon.client._transport.call(Call(call.request, parse))

    client = Client(daemon.url, daemon.token)
    client._transport.call = from_the_future
    box = client.sandbox(small.name)
    info = box.info()
    assert (info.state, info.session.origin, info.network.mode) == ("new", "new", "new")
    assert next(box.sessions()).origin == box.stat("/").type == box.spawn("sleep 600").state == "new"
    with warnings.catch_warnings(action="error"):
        assert json.loads(info.model_dump_json())["state"] == "new"


def lists_in(model):
    """The fields of a model, and of the models in it, that take one of several fixed values."""

    def within(kind):
        yield kind
        for part in typing.get_args(kind):
            yield from within(part)

    for name, field in model.model_fields.items():
        for kind in within(field.annotation):
            if typing.get_origin(kind) is typing.Literal and len(typing.get_args(kind)) > 1:
                yield model, name
            elif isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from lists_in(kind)


def test_every_list_in_a_reply_is_open():
    modules = [importlib.import_module(f"sandboxd.models.{name}") for name in models._MODULES]
    everything = [each for module in modules for each in vars(module).values()]
    replies = [each for each in everything if isinstance(each, type) and issubclass(each, Reply)]
    closed = set()
    for model, field in {found for each in replies for found in lists_in(each)}:
        try:
            parse_as(model)(RawReply(200, json.dumps({field: "new"}).encode()))
        except ValidationError as error:
            closed |= {f"{model.__name__}.{field}" for each in error.errors() if each["loc"][:1] == (field,)}
    # The client chooses the encoding itself, and skips events of a type that it does not know.
    assert {name for name in closed if not name.endswith(".encoding")} == {
        "OutputEvent.type",
        "CodeOutput.type",
    }


def test_the_daemon_still_refuses_them_from_callers_and_guests(small):
    with pytest.raises(InvalidRequestError):
        small.update(network={"mode": "new"})
    with pytest.raises(ServerError):
        parse(models.ServiceInfo, {"name": "web", "state": "new"})
