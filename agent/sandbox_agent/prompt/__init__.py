"""Builds the system prompt from the instructions, the memory file and the skills."""
