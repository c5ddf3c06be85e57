"""Which account an alias had when it left the model, so that a deletion still reaches the one through the other.

Only hashes are kept. An account's former aliases are numbered from 1, and number 0 holds their count.
"""

from recsys_stream.events.hashing import scramble
from recsys_stream.jit import routine, step
from recsys_stream.model.storage import recent_keys
from recsys_stream.model.storage.layout import Model


@routine
def add(model: Model, alias: int, account: int) -> None:
    number = numbered(model, account, 0) + 1
    recent_keys.remember(model.former_aliases, scramble(account + number), alias)
    recent_keys.remember(model.former_aliases, scramble(account), number)
    recent_keys.remember(model.former_aliases, alias, account)


@step
def numbered(model: Model, account: int, number: int) -> int:
    return recent_keys.recall(model.former_aliases, scramble(account + number))


@step
def account_of(model: Model, alias: int) -> int:
    return recent_keys.recall(model.former_aliases, alias)


@step
def forget(model: Model, alias: int) -> None:
    recent_keys.forget(model.former_aliases, alias)
