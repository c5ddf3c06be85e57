"""What an instance's own configuration changes in the model, once it leads."""

from typing import Any

import msgspec

from recsys_stream.model.settings import Settings


class SettingChanges:
    """Only what differed from the checkpoint at the start, and only until a leader changes that setting.

    So a standby that was started before a change does not undo it.
    """

    def __init__(self, stored: Settings, configured: dict[str, Any]) -> None:
        """Raises SettingsError for a setting that the stored model cannot take."""
        self._before = _flat(stored)
        wanted = _flat(stored.reopened(configured))
        self._wanted = {key: value for key, value in wanted.items() if self._before.get(key) != value}

    def note(self, stored: Settings) -> None:
        now = _flat(stored)
        self._wanted = {key: value for key, value in self._wanted.items() if now.get(key) == self._before.get(key)}

    def pending(self) -> dict[str, Any]:
        weights = {kind: value for (_, kind), value in self._wanted.items() if kind}
        return {name: weights if kind else value for (name, kind), value in self._wanted.items()}


def _flat(settings: Settings) -> dict[tuple[str, str], Any]:
    """Each type's weight is a setting of its own."""
    plain = {(name, ""): value for name, value in msgspec.structs.asdict(settings).items() if name != "weights"}
    return plain | {("weights", kind): weight for kind, weight in settings.weights.items()}
