"""Talking to the model: clients, prices, thinking blocks, and getting one whole reply."""
