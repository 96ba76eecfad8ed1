"""Streaming, with web search and subagents: python research.py SANDBOX QUESTION"""

import asyncio
import sys

from sandbox_agent import Agent, Location, RunContext, Summarize, Task, WebSearch, bash
from sandboxd import AsyncClient

agent: Agent = Agent(tools=[bash, Task(), WebSearch(location=Location(country="FR"))], summarize=Summarize())


async def main(name: str, question: str) -> None:
    async with AsyncClient() as client:
        async for event in agent.stream(question, context=RunContext(await client.sandbox(name))):
            if event.type == "text":
                print(event.delta, end="", flush=True)
            elif event.type == "tool_start":
                print(f"\n[{event.call.name}]")
            elif event.type == "finish":
                print(f"\n[{event.result.status}, ${event.result.usage.cost:.4f}]")
                for source in event.result.sources:
                    print(source.url)


asyncio.run(main(*sys.argv[1:]))
