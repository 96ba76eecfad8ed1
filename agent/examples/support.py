"""One agent for all customers, each with a sandbox, and refunds that wait for a person.

python support.py CUSTOMER free|pro QUESTION
"""

import sys
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from sandbox_agent import Agent, CallSettings, RunContext, bash, tool
from sandboxd import Client


class Options(BaseModel):
    customer: str
    tier: Literal["free", "pro"]


@dataclass(frozen=True)
class Customer(RunContext):
    name: str


@tool(needs_approval=True)
def refund(customer: Customer, order: int) -> str:
    """Refund one of the customer's orders."""
    return f"Order {order} of {customer.name} is refunded."


def prepare(options: Options) -> CallSettings[Customer]:
    return CallSettings(
        context=Customer(Client().sandbox(options.customer), options.customer),
        model="claude-sonnet-5-6" if options.tier == "pro" else "claude-haiku-5-5",
        instructions=f"You help a customer on the {options.tier} tier.",
    )


agent = Agent(tools=[bash, refund], options_type=Options, prepare_call=prepare)

customer, tier, question = sys.argv[1:]
options = {"customer": customer, "tier": tier}
result = agent.run_sync(question, options=options)
while result.pending:  # this could be another process, on another day
    answers = {call.id: input(f"{call.name} {call.input}? [y/n] ") == "y" for call in result.pending}
    result = agent.run_sync(conversation=result.conversation, options=options, approvals=answers)
print(result.text)
