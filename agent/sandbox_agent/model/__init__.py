"""Talks to the model's API: clients, prices, thinking blocks, and retries until a reply is complete."""
