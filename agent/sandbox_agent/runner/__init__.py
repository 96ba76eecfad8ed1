"""Runs one turn of a conversation. Start with `turn.py`, then read `loop.py`.

conversation  All that a user and the agent have said. It is stored as a list of entries.
turn          One message of the user, and all the work that it leads to.
run           One call of `Agent.run`. A turn takes several runs if it is stopped and then continued.
thread        The messages that the model sees. A handoff or a summary starts a new thread.
step          One request to the model.
round         One reply of the model, with the tool calls that it asks for.
call          The model's request to use a tool.
invocation    One run's attempt to carry out a call.
"""
