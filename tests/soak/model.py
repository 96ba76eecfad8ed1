"""What one name must hold, going only by what the daemon has answered."""

import hashlib
from contextlib import contextmanager


class Violation(Exception):
    pass


class Model:
    """A state is a dict from file name to content, or None while there is no such sandbox."""

    def __init__(self, name):
        self.name = name
        self.possible = [None]
        self.snapshots = {}  # states, by the ids of those that were acknowledged

    @property
    def is_certain(self):
        return len(self.possible) == 1

    @property
    def state(self):
        [state] = self.possible
        return state

    @contextmanager
    def becoming(self, after, *halfway):
        """Around a call. If that fails, it may have happened, or not, or only `halfway`."""
        states = [self.state, *halfway, after]
        self.possible = [state for at, state in enumerate(states) if state not in states[:at]]
        yield
        self._settle(after)

    def observe(self, digests):
        """Once a state has been seen, it counts as acknowledged."""
        for state in self.possible:
            if digests == digests_of(state):
                return self._settle(state)
        allowed = " or ".join(_shown(digests_of(state)) for state in self.possible)
        raise Violation(f"{self.name} holds {_shown(digests)}, but must hold {allowed}")

    def _settle(self, state):
        self.possible = [state]
        if state is None:
            self.snapshots.clear()


def digests_of(state):
    return state and {file: hashlib.sha256(content).hexdigest() for file, content in state.items()}


def _shown(digests):
    return str(digests and {file: digest[:8] for file, digest in sorted(digests.items())})
