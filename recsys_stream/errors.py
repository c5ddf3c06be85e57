"""Errors whose message is the whole story: what was wrong, where, and what to do."""


class RecsysError(Exception):
    """The base of every error that this project raises on purpose."""


class SettingsError(RecsysError, ValueError):
    """A setting or an argument is wrong."""


class InputError(RecsysError, ValueError):
    """A file, a table or an event cannot be used."""


class OutageError(RecsysError):
    """Kafka or the store cannot be used now. Trying again later may work."""


class CheckpointError(RecsysError):
    """The store holds no model, or one that cannot be opened."""


class RejectedEventsWarning(UserWarning):
    """Some events were left out. The others were learned."""
