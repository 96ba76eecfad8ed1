"""Against llama.cpp's server. It runs only when SANDBOXD_LLAMA_MODEL names a .gguf file.

`llama-server` must be on PATH. The model must use ChatML, and SmolLM2-135M-Instruct is enough.
"""

import os
import shutil
import subprocess

import anthropic
import httpx2
import pytest

from sandbox_agent import Agent, Limits, StepChanges, Task, tool
from tests.support.daemon import free_port, wait_for

MODEL = os.environ.get("SANDBOXD_LLAMA_MODEL")

# SmolLM2's own template leaves tools out. The server learns from this one how a call is written.
TEMPLATE = r"""
{%- if tools %}
    {{- '<|im_start|>system\nYou can call these tools:\n' }}
    {%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' + (message.content or '') }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson }}
        {{- '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
"""


@pytest.fixture
def llama_url(tmp_path):
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH"
    (template := tmp_path / "template.jinja").write_text(TEMPLATE)
    log, port = tmp_path / "llama.log", free_port()
    url = f"http://127.0.0.1:{port}"
    command = [program, "--model", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "--chat-template-file", template, "--temp", "0", "--seed", "1"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "2048"]

    def is_ready():
        assert server.poll() is None, log.read_text(errors="replace")
        try:
            return httpx2.get(f"{url}/health").is_success
        except httpx2.TransportError:
            return False

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            wait_for(is_ready)
            yield url
        finally:
            server.kill()


def example(city, weather):
    call = {"type": "tool_use", "id": city, "name": "get_weather", "input": {"city": city}}
    return [
        {"role": "user", "content": f"What is the weather in {city}?"},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": city, "content": weather}]},
        {"role": "assistant", "content": f"It is {weather} in {city}."},
    ]


@pytest.mark.skipif(not MODEL, reason="SANDBOXD_LLAMA_MODEL is not set")
def test_a_local_model_calls_a_tool_and_answers_from_its_result(llama_url):
    cities = []

    @tool
    def get_weather(city: str) -> str:
        """Tell the weather in a city."""
        cities.append(city)
        return "foggy, 17 degrees"

    # So small a model calls a tool only after it has seen that done.
    examples = [*example("Rome", "sunny, 31 degrees"), *example("Oslo", "snowy, 2 degrees")]
    agent = Agent(
        model="local",
        client=anthropic.AsyncAnthropic(base_url=llama_url, api_key="none"),
        tools=[get_weather, Task()],  # the server makes a grammar of each schema, and once refused Task's
        limits=Limits(max_cost=None, max_rounds=4),
        max_tokens=64,
        prepare_step=lambda step, _: StepChanges(messages=[*examples, *step.messages]),
    )
    result = agent.run_sync("What is the weather in Paris?")
    assert cities == ["Paris"], result
    assert (result.status, result.rounds) == ("completed", 2), result
    assert "17" in result.text  # which only the tool's result could have told it
