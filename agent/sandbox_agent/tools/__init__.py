"""The tools: custom, provider-defined and provider-executed."""
