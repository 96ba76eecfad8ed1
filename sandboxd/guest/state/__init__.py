"""The state that the handlers share: activity, defaults, disk quota, call outcomes and the failure log."""
