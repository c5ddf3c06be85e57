"""The flags that say how a shop's messages and files are read, and how its Kafka is reached."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import click

from recsys_daemon.cli.flags import FILE, Lines, flag, gathering, model_settings, secret

if TYPE_CHECKING:
    from recsys_stream.sources.reading import Reading
    from recsys_stream.sources.security import KafkaSecurity


def _pairs(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = []
    for value in values:
        for pair in value.split(",") if value.count("=") > 1 else [value]:  # a lone name may hold a comma
            left, _equals, right = map(str.strip, pair.partition("="))
            if not left or not right:
                raise click.BadParameter(f"it reads {option.metavar}, not {pair!r}")
            pairs.append((left, right))
    return pairs


def checked_columns(pairs: list[tuple[str, str]], name: str) -> tuple[tuple[str, str], ...]:
    from recsys_stream.sources.files.columns import FIELDS

    columns = tuple(("timestamp" if field.lower() == "time" else field.lower(), column) for field, column in pairs)
    for field, _ in columns:
        if field not in (*FIELDS, "ignore"):
            raise click.UsageError(f"{name} has no field {field!r}; use {', '.join(FIELDS)} or ignore")
    return columns


def _reading(
    format: str,
    columns: list[tuple[str, str]],
    type: str | None,
    types: list[tuple[str, str]],
    date_order: str | None,
    encoding: str | None,
    decimal: str | None,
) -> "Reading":
    from recsys_stream.events.type_names import USUAL_TYPES, folded
    from recsys_stream.sources.reading import Reading, mapping_for

    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError as error:
        raise click.UsageError(f"there is no --encoding {encoding!r}; try utf-8, utf-16 or cp1252") from error
    weights = model_settings().get("weights")
    own = {name: name for name in weights} if isinstance(weights, dict) else {}
    if type and type not in own:
        type = USUAL_TYPES.get(folded(type), type)
    mapping = mapping_for(format, click.get_current_context().meta.get("mapping", {}))
    # A tracker's own `click` or `rating` is not ours, so a weight for a built-in type renames nothing.
    own = {name: name for name in own if USUAL_TYPES.get(name) != name}
    objective = model_settings().get("objective")
    return Reading(
        mapping,
        checked_columns(columns, "--columns"),
        type,
        own | dict(types),
        date_order,
        encoding,
        decimal,
        objective,
    )


PAIRS = {"type": Lines(), "multiple": True, "callback": _pairs}

# Gives the command `reading`, for an EventFile or a source.
with_reading = gathering(
    "reading",
    _reading,
    flag(
        "--format",
        type=click.Choice(["native", "ga4", "segment", "personalize"], case_sensitive=False),
        default="native",
        help="Whose JSON the messages are. A [mapping] table changes it, or describes any other.",
    ),
    flag("--columns", metavar="FIELD=COLUMN,...", help="A file's columns, such as user=Buyer,ignore=Notes.", **PAIRS),
    flag(
        "--type",
        help="Of the rows of a file with no type column: by default purchase, or rating under that objective; "
        "item or user for a table.",
    ),
    flag("--types", metavar="NAME=TYPE,...", help="The shop's names for types, such as fav=cart,ad=ignore.", **PAIRS),
    flag(
        "--date-order",
        type=click.Choice(["dmy", "mdy"], case_sensitive=False),
        help="Whether 03/04/2025 has the day or the month first, if the file does not show it.",
    ),
    flag(
        "--decimal",
        type=click.Choice(["point", "comma"], case_sensitive=False),
        help="The decimal mark in a table's features, if the file leaves it in doubt.",
    ),
    flag("--encoding", help="Of a text file that is not UTF-8 and has no byte-order mark, such as cp1252."),
)


def _security(
    kafka_tls: bool | None,
    kafka_ca_file: Path | None,
    kafka_cert_file: Path | None,
    kafka_key_file: Path | None,
    kafka_sasl: str | None,
    kafka_user: str | None,
    kafka_password: str | None,
) -> "KafkaSecurity":
    from recsys_stream.sources.security import KafkaSecurity

    return KafkaSecurity(
        tls=kafka_tls,
        ca_file=kafka_ca_file,
        cert_file=kafka_cert_file,
        key_file=kafka_key_file,
        sasl=kafka_sasl,
        user=kafka_user,
        password=kafka_password,
    )


# Gives the command `security`, for a KafkaAddress.
with_kafka_security = gathering(
    "security",
    _security,
    flag("--kafka-tls/--no-kafka-tls", default=None, help="By default, on if there is a login or a certificate."),
    flag("--kafka-ca-file", type=FILE, help="The authority that signed the brokers, if the system does not know it."),
    flag("--kafka-cert-file", type=FILE, help="This client's certificate, for mutual TLS."),
    flag("--kafka-key-file", type=FILE, help="Its key, if that is not in the same file."),
    flag(
        "--kafka-sasl",
        type=click.Choice(["plain", "scram-sha-256", "scram-sha-512"], case_sensitive=False),
        help="How to log in. By default plain.",
    ),
    flag("--kafka-user", help="The SASL user."),
    secret("--kafka-password", "The SASL password."),
)
