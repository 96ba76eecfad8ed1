"""Conversations: the entries that are stored, what they add up to, and the database that holds them."""
