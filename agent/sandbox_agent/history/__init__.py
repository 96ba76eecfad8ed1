"""Stores conversations: their entries, the state that these add up to, and what they leave in a sandbox."""
