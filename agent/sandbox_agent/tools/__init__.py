"""The built-in tools, and `tool` for making custom ones. Each implements `Tool` of `runner/state.py`."""
