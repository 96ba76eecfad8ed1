"""Get a typed answer: python report.py SANDBOX"""

import sys

from pydantic import BaseModel

from sandbox_agent import Agent, Limits, RunContext
from sandboxd import Client


class Report(BaseModel):
    system: str
    languages: list[str]


agent = Agent(output_type=Report, limits=Limits(max_rounds=10, max_cost=0.25))
context = RunContext(Client().sandbox(sys.argv[1]))

result = agent.run_sync("Which system is this, and which languages can it run?", context=context)
if not result.output:
    sys.exit(result.text)
print(f"{result.output.system}: {', '.join(result.output.languages)}")
