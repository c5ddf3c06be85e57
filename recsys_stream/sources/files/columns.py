"""Which of a file's columns stands for which field of an event."""

from collections.abc import Sequence
from dataclasses import dataclass

from recsys_stream.errors import SettingsError
from recsys_stream.events.type_names import folded
from recsys_stream.sources.reading import Reading

# Folded, and in order of preference.
_USUAL = {
    "user": "user userid customerid customer customerno customernumber custid uid accountid memberid householdid "
    "shopperid buyerid visitorid visitor clientid userpseudoid anonymousid sessionid usersession",
    "item": "item itemid productid sku stockcode skuid productsku lineitemsku productcode itemcode articleid "
    "articleno variantid asin ean product article movieid",
    "type": "type eventtype event eventname action actiontype behaviortype behaviourtype behavior behaviour "
    "interactiontype interaction",
    "timestamp": "timestamp eventtime eventtimestamp datetime ts timestampms invoicedate orderdate ordertime "
    "purchasedate purchasetime transactiontimestamp transactiondate transactiontime occurredat orderedat "
    "purchasedat createdat eventdate date time",
    "id": "id eventid",
    "value": "rating value stars eventvalue score",
    "quantity": "quantity qty lineitemquantity units",
    "title": "title name productname itemname producttitle",
    "available": "available instock isavailable availability",
    "alias": "alias",
    "embedding": "embedding",
}
USUAL_COLUMNS = {field: names.split() for field, names in _USUAL.items()}
NESTED = ("items", "context", "features", "attributes")
CLOCK = "time of day"
FIELDS = (*USUAL_COLUMNS, *NESTED)
_DESCRIBING = {"item": ("item", "title", "available", "embedding"), "user": ("user",)}


class MissingColumnError(SettingsError):
    """No column stands for a field that the rows need."""


@dataclass(frozen=True)
class Columns:
    header: Sequence[str]
    fields: dict[str, str]  # the column of each field that has one
    features: list[str]
    type: str  # of every row, if there is no type column
    nested: bool  # whether the format's cells can hold lists and objects

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys([*self.fields.values(), *self.features]))

    def missing(self) -> list[str]:
        present = set(self.fields) | ({"item"} if "items" in self.fields else set())
        needed = {"item": ["item"], "delete_item": ["item"], "user": ["user"], "delete_user": ["user"]}
        return [field for field in needed.get(self.type, ["user", "item"]) if field not in present]

    def roles(self) -> dict[str, str]:
        roles = dict.fromkeys(filter(None, self.header), "unused") | dict.fromkeys(self.features, "feature")
        return roles | {column: field for field, column in self.fields.items()}

    def check(self, subject: str, reading: Reading) -> None:
        for field, column in reading.columns:
            if field != "ignore" and folded(column) not in map(folded, self.header):
                raise SettingsError(f"{subject} has no column {column} {self._found}; correct --columns {field}=")
        for column in self.used:
            if self.header.count(column) > 1:
                raise SettingsError(f"{subject} has two columns named {column}; rename one")
        missing = self.missing()
        # With a type column, the rows may all be of types that need only one of the two.
        if missing and ("type" not in self.fields or len(missing) > 1):
            raise self.lacking(subject, missing)
        if self.type == "rating" and not {"type", "value"} & self.fields.keys():
            raise MissingColumnError(
                f"{subject} has no column of ratings {self._found}; name it with --columns value=COLUMN, "
                "or say what else the rows are with --type"
            )

    def lacking(self, subject: str, missing: list[str]) -> SettingsError:
        advice = "name it with --columns " + ",".join(f"{field}=COLUMN" for field in missing)
        if len(missing) == 1 and self.type not in _DESCRIBING:
            advice += f", or read it as a table of {'items' if missing == ['user'] else 'users'} with --type "
            advice += "item" if missing == ["user"] else "user"
        if self.nested:
            advice += "; nested JSON needs --format or a [mapping]"
        return MissingColumnError(f"{subject} has no {' or '.join(missing)} column {self._found}; {advice}")

    @property
    def _found(self) -> str:
        return f"(found {', '.join(filter(None, self.header))[:300]})"


def match_columns(header: Sequence[str], reading: Reading, *, nested: bool = True) -> Columns:
    kind = reading.row_type
    free = {folded(column): column for column in reversed(header) if folded(column)}
    fields = {}
    for field, name in reading.columns:
        column = name if name in header else free.get(folded(name))
        free.pop(folded(name), None)
        if column and field != "ignore":
            fields[field] = column
    for field in (*_DESCRIBING.get(kind, USUAL_COLUMNS), *(NESTED if nested else ())):
        names = [*USUAL_COLUMNS.get(field, [field]), *(["id"] if field == kind else [])]
        if field not in fields and (name := next((name for name in names if name in free), "")):
            fields[field] = free.pop(name)
    fields |= _date_and_clock(fields.get("timestamp", ""), free)
    if kind in _DESCRIBING:
        ignored = {folded(name) for field, name in reading.columns if field == "ignore"}
        others = [column for column in header if folded(column) not in {"", *ignored} and column not in fields.values()]
        return Columns(header, fields, others, kind, nested)
    if "type" not in fields:
        unread = {"title", "available", "alias", "features", "attributes", "embedding"} | (
            {"value"} if kind != "rating" else set()
        )
        fields = {field: column for field, column in fields.items() if field not in unread}
    return Columns(header, fields, [], kind, nested)


def _date_and_clock(column: str, free: dict[str, str]) -> dict[str, str]:
    """`order_date` goes with `order_time` or `time`, and the other way round."""
    name = folded(column)
    other = {"date": "time", "time": "date"}.get(name[-4:])
    if other and name != "datetime" and (partner := free.get(name[:-4] + other) or free.get(other)):
        return {"timestamp": column, CLOCK: partner} if other == "time" else {"timestamp": partner, CLOCK: column}
    return {}
