"""A streaming recommender: `Publisher` sends events, `Recommender` learns them, `Reader` reads vectors."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recsys_stream.async_reader import AsyncReader
    from recsys_stream.errors import RecsysError
    from recsys_stream.publisher import Publisher
    from recsys_stream.reader import Reader
    from recsys_stream.recommender import Recommender
    from recsys_stream.scored import Scored

__all__ = ["AsyncReader", "Publisher", "Reader", "Recommender", "RecsysError", "Scored"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a shop's backend does not pay for numba.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"AsyncReader": "async_reader", "RecsysError": "errors"}.get(name, name.lower())
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
