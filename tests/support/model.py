"""A scripted Messages server on loopback. It streams as the real API does, and refuses what that refuses."""

import base64
import hashlib
import io
import itertools
import json
import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
from PIL import Image
from pypdf import PdfReader

KEY = "scripted-key"
MODELS = ("claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5", "local-model")
USAGE = {"input_tokens": 10, "cache_creation_input_tokens": None, "cache_read_input_tokens": 100}
OUTPUT_TOKENS = 5

REQUIRED = {"model", "max_tokens", "messages"}
OPTIONAL = {"system", "tools", "tool_choice", "thinking", "cache_control", "stream", "metadata"}
OPTIONAL |= {"stop_sequences", "output_config"}
BLOCKS = {  # required and optional fields
    "text": ({"text"}, {"citations", "cache_control"}),
    "thinking": ({"thinking", "signature"}, set()),
    "tool_use": ({"id", "name", "input"}, {"caller", "cache_control"}),
    "server_tool_use": ({"id", "name", "input"}, {"caller", "cache_control"}),
    "web_search_tool_result": ({"tool_use_id", "content"}, {"caller", "cache_control"}),
    "image": ({"source"}, {"cache_control"}),
    "document": ({"source"}, {"title", "cache_control"}),
    "tool_result": ({"tool_use_id"}, {"content", "is_error", "cache_control"}),
}

TOOLS = {
    None: ({"name", "input_schema"}, {"description"}),
    "bash_20250124": ({"type", "name"}, set()),
    "web_search_20250305": (
        {"type", "name"},
        {"max_uses", "user_location", "allowed_domains", "blocked_domains"},
    ),
}

_ids = itertools.count(1)


def text(words):
    return {"type": "text", "text": words}


def thinking(words, signed=True):
    return {"type": "thinking", "thinking": words, "signed": signed}


def tool_use(name, input, id=None):
    """`input` may be a string: the JSON as sent, whole or not."""
    return {"type": "tool_use", "id": id or f"toolu_{next(_ids):04}", "name": name, "input": input}


def bash(command, **more):
    return tool_use("bash", {"command": command, **more})


def search(query):
    return {
        "type": "server_tool_use",
        "id": f"srvtoolu_{next(_ids)}",
        "name": "web_search",
        "input": {"query": query},
    }


def found(search, *urls, error=None):
    pages = [
        {"type": "web_search_result", "url": url, "title": "Page", "encrypted_content": "x"} for url in urls
    ]
    content = {"type": "web_search_tool_result_error", "error_code": error} if error else pages
    return {"type": "web_search_tool_result", "tool_use_id": search["id"], "content": content}


def cited(words, url):
    citation = {"type": "web_search_result_location", "url": url, "title": "Page", "cited_text": words}
    return text(words) | {"citations": [citation | {"encrypted_index": "x"}]}


class Reply:
    """`fault` comes instead of the last block's end: an error type, `end`, `drop` or `hang`."""

    def __init__(self, *blocks, stop=None, fault=None, **usage):
        self.blocks = [text(block) if isinstance(block, str) else block for block in blocks]
        calls = any(block["type"] == "tool_use" for block in self.blocks)
        self.stop = stop or ("tool_use" if calls else "end_turn")
        self.fault = fault
        self.usage = USAGE | usage


@dataclass
class Failure(Exception):
    """An HTTP error instead of a reply."""

    status: int
    type: str
    message: str = "scripted failure"
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


class ScriptedModel:
    """Each accepted request gets the next step: a Reply, a Failure, the one block of a reply, or a function
    from the request's body to one of those."""

    def __init__(self):
        self.steps = deque()
        self._threads = {}
        self.requests = []  # the bodies that were accepted
        self.refusals = []  # why the others were not
        self.closing = threading.Event()
        self._paused = set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY, "no_proxy": "127.0.0.1"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps, thread=None):
        """With `thread`, only for requests whose first message ends in that text."""
        (self._threads.setdefault(thread, deque()) if thread else self.steps).extend(steps)

    def client(self, kind=anthropic.AsyncAnthropic, **options):
        http = (
            anthropic.DefaultHttpxClient if kind is anthropic.Anthropic else anthropic.DefaultAsyncHttpxClient
        )
        return kind(**{"api_key": KEY, **options}, base_url=self.url, http_client=http(trust_env=False))

    @property
    def results(self):
        """The tool results in the latest request."""
        blocks = (block for message in self.requests[-1]["messages"] for block in _blocks(message))
        return [block for block in blocks if block["type"] == "tool_result"]

    @property
    def told(self):
        """All the text in the last message of the latest request."""
        blocks = _blocks(self.requests[-1]["messages"][-1])
        return "\n".join(block["text"] for block in _flat(blocks) if block["type"] == "text")

    @property
    def media(self):
        """The images and documents in the latest request."""
        return _media(self.requests[-1])

    @property
    def system(self):
        return "\n".join(block["text"] for block in self.requests[-1]["system"])

    def answer(self, path, headers, data):
        try:
            if path.partition("?")[0] != "/v1/messages":
                raise Failure(404, "not_found_error", f"no route {path}")
            if KEY not in (headers["x-api-key"], (headers["authorization"] or "").removeprefix("Bearer ")):
                raise Failure(401, "authentication_error", "invalid API key")
            if len(data) > 32_000_000:
                raise Failure(413, "request_too_large", "the request exceeds the maximum size")
            body = _parse(data)
            _check_options(body)
            _check_messages(body, self._paused)
            _check_media(body)
            steps = self._threads.get(_blocks(body["messages"][0])[-1].get("text"), self.steps)
            _require(steps, "the script has no more steps")
        except Failure as failure:
            self.refusals.append(failure.message)
            raise
        self.requests.append(body)
        step = steps.popleft()
        step = step(body) if callable(step) else step
        if isinstance(step, Failure):
            raise step
        step = step if isinstance(step, Reply) else Reply(step)
        if step.stop in ("pause_turn", "compaction"):
            self._paused.add(_signature(body, len(body["messages"]), ""))
        return list(_events(body, step)), step


def _require(condition, message):
    if not condition:
        raise Failure(400, "invalid_request_error", message)


def _parse(data):
    try:
        body = json.loads(data)
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # lone surrogates fail here
    except ValueError as error:
        raise Failure(400, "invalid_request_error", f"the body is not valid JSON: {error}") from error
    return body


def _check_fields(thing, required, optional):
    _require(required <= set(thing), f"fields required: {sorted(required - set(thing))}")
    extra = set(thing) - required - optional
    _require(not extra, f"extra inputs are not permitted: {sorted(extra)}")


def _check_options(body):
    _check_fields(body, REQUIRED, OPTIONAL)
    if body["model"] not in MODELS:
        raise Failure(404, "not_found_error", f"model: {body['model']}")
    _require(body.get("stream"), "this server only streams")
    _require(body.get("thinking", {}).get("type", "adaptive") == "adaptive", "thinking is always adaptive")
    _require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "forced tool_choice")
    _require(cache_markers(body) <= 4, "at most 4 blocks may have cache_control")
    effort = body.get("output_config", {}).get("effort", "medium")
    _require(effort in ("low", "medium", "high", "xhigh", "max"), "unknown effort")
    for tool in body.get("tools", []):
        _check_fields(tool, *TOOLS[tool.get("type")])
        _require(not re.search(r'"pattern": "[^^]', json.dumps(tool)), "llama.cpp needs anchored patterns")
    names = [tool["name"] for tool in body.get("tools", [])]
    _require(len(set(names)) == len(names), "tool names must be unique")
    for block in _blocks({"content": body.get("system", [])}):
        _check_block(block)


def _check_messages(body, paused):
    messages = body["messages"]
    _require(messages, "at least one message is required")
    waiting, searching = [], set()
    for index, message in enumerate(messages):
        blocks = _blocks(message)
        _require(blocks, "messages must have non-empty content")
        for position, block in enumerate(blocks):
            _check_block(block)
            if block["type"] == "thinking":
                words = _after_text(blocks[:position], block["thinking"])
                signed = block["signature"] == _signature(body, index, words)
                _require(signed, "invalid signature: the thinking block, or what precedes it, has changed")
        over = index + 1 < len(messages) and messages[index + 1]["role"] == "user"
        _require(
            not over or blocks[-1]["type"] != "thinking", "the final block of a reply cannot be thinking"
        )
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        _require(
            sorted(results) == sorted(waiting), "each tool_use needs one tool_result in the next message"
        )
        _require(not results or message["role"] == "user", "a tool_result belongs in a user message")
        first = blocks[: len(results)]
        _require(all(block["type"] == "tool_result" for block in first), "tool_result blocks must come first")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        searching |= {block["id"] for block in blocks if block["type"] == "server_tool_use"}
        searching -= {block.get("tool_use_id") for block in blocks}
        if searching and message["role"] == "user":
            _require(len(results) == len(blocks), "only results may follow a search that is pending")
    _require(not waiting, "each tool_use needs one tool_result in the next message")
    ids = [block["id"] for message in messages for block in _blocks(message) if block["type"] == "tool_use"]
    _require(len(set(ids)) == len(ids), "tool_use ids must be unique")
    resumes = _signature(body, len(messages) - 1, "") in paused
    _require(messages[-1]["role"] == "user" or resumes, "prefill is not supported")


def _check_block(block):
    _require(block.get("type") in BLOCKS, f"unknown block type {block.get('type')}")
    required, optional = BLOCKS[block["type"]]
    _check_fields(block, required | {"type"}, optional)
    if block["type"] == "text":
        _require(block["text"].strip(), "text blocks must be non-empty")
    elif block["type"] == "tool_use":
        _require(isinstance(block["input"], dict), "tool_use input must be an object")
    elif block["type"] == "tool_result":
        _require(block.get("content") or not block.get("is_error"), "an error result must be non-empty")
        for inner in _flat([block]) if isinstance(block.get("content"), list) else ():
            _check_block(inner)
            _require(inner["type"] == "text" or not block.get("is_error"), "an error result is text only")


def _check_media(body):
    sources, pages = [block["source"] for block in _media(body)], 0
    for source in sources:
        file = io.BytesIO(base64.b64decode(source["data"], validate=True))
        if source["media_type"] == "application/pdf":
            pages += len(PdfReader(file).pages)
            continue
        image, pages = Image.open(file, formats=("PNG", "JPEG", "GIF", "WEBP")), pages + 1
        _require(image.get_format_mimetype() == source["media_type"], "the image is not of its media_type")
        _require(len(source["data"]) <= 5 << 20, "image exceeds 5 MB maximum")
        _require(
            max(image.size) <= (2000 if len(sources) > 20 else 8000), "image dimensions exceed the maximum"
        )
    _require(pages <= 100, "at most 100 images or pages")


def _media(body):
    blocks = _flat(block for message in body["messages"] for block in _blocks(message))
    return [block for block in blocks if block["type"] in ("image", "document")]


def _flat(blocks):
    """With each tool result's content in its place."""
    return [
        each for block in blocks for each in (_blocks(block) if block["type"] == "tool_result" else [block])
    ]


def _after_text(before, words):
    """A signature also covers the text that precedes its block in the same message."""
    return "".join(f"{block['text']}\0" for block in before if block["type"] == "text") + words


def _blocks(message):
    return [text(message["content"])] if isinstance(message["content"], str) else message["content"]


def cache_markers(body):
    blocks = [body, *body.get("tools", []), *_blocks({"content": body.get("system", [])})]
    blocks += [block for message in body["messages"] for block in _blocks(message)]
    return sum(bool(block.get("cache_control")) for block in blocks)


def _signature(body, index, words):
    """Binds thinking to the system prompt, the tools and the messages before `index`, markers aside."""

    def bare(blocks):
        return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]

    earlier = [(message["role"], bare(_blocks(message))) for message in body["messages"][:index]]
    signed = [bare(_blocks({"content": body.get("system", [])})), bare(body.get("tools", [])), earlier, words]
    return hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).hexdigest()


def _events(body, reply):
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": body["model"]}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None}
    yield {"type": "message_start", "message": message | {"usage": reply.usage | {"output_tokens": 1}}}
    yield {"type": "ping"}
    for index, block in enumerate(reply.blocks):
        start, deltas = _in_parts(body, block, reply.blocks[:index])
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        if not (reply.fault and block is reply.blocks[-1]):
            yield {"type": "content_block_stop", "index": index}
    if not reply.fault:
        delta = {"stop_reason": reply.stop, "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}
    elif reply.fault not in ("end", "drop", "hang"):
        yield {"type": "error", "error": {"type": reply.fault, "message": "scripted failure"}}


def _in_parts(body, block, before):
    def halves(kind, key, whole):
        middle = len(whole) // 2
        return [{"type": kind, key: part} for part in (whole[:middle], whole[middle:]) if part]

    if block["type"] == "text":
        citations = [{"type": "citations_delta", "citation": each} for each in block.get("citations", [])]
        return text(""), citations + halves("text_delta", "text", block["text"])
    if block["type"] == "web_search_tool_result":
        return block, []
    if block["type"] in ("tool_use", "server_tool_use"):
        sent = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        return block | {"input": {}}, halves("input_json_delta", "partial_json", sent)
    words = block["thinking"] if body.get("thinking", {}).get("display") == "summarized" else ""
    deltas = halves("thinking_delta", "thinking", words)
    if block["signed"]:
        signature = _signature(body, len(body["messages"]), _after_text(before, words))
        deltas.append({"type": "signature_delta", "signature": signature})
    return {"type": "thinking", "thinking": "", "signature": ""}, deltas


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client that gives up is part of some scripts
            super().handle()

    def do_POST(self):
        data = self.rfile.read(int(self.headers["content-length"]))
        try:
            events, reply = self.server.model.answer(self.path, self.headers, data)
        except Failure as failure:
            error = {"type": "error", "error": {"type": failure.type, "message": failure.message}}
            self._start(failure.status, {"content-type": "application/json", **failure.headers})
            self._send(json.dumps(error))
            return self._send("")
        self._start(200, {"content-type": "text/event-stream"})
        for event in events:
            self._send(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n")
        if reply.fault == "hang":
            self.server.model.closing.wait()
        self.close_connection = reply.fault in ("drop", "hang")
        return None if self.close_connection else self._send("")

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, chunk):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk.encode()), chunk.encode()))

    def log_message(self, *_):
        pass
