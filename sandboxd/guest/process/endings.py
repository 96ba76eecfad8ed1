"""Tells each shell, once, that the processes of an earlier session were ended."""

from ..protocol.wire import Json

MAX_SHELLS = 256


class EndingNotice:
    def __init__(self) -> None:
        self.told: list[str] = []
        """The shells that have had the notice. Commands without a shell count as the shell ""."""
        self._text: str | None = None

    def set(self, notice: Json | None) -> None:
        self._text, self.told = (notice["text"], notice["told"]) if notice else (None, [])

    def take(self, shell: str | None) -> list[str]:
        """Return the notice for a shell's command, unless that shell has had it."""
        if not self._text or (shell or "") in self.told or len(self.told) >= MAX_SHELLS:
            return []
        self.told.append(shell or "")
        return [self._text]
