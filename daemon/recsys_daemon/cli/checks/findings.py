"""One thing that a check saw."""

from typing import NamedTuple

OK, WARNING, PROBLEM = "ok", "warning", "problem"


class Finding(NamedTuple):
    level: str
    subject: str
    message: str
