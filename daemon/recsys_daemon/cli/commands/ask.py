"""Commands that ask the stored model."""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recsys_daemon.cli.flags import FILE, FOLDER, Command, common, flag, with_store
from recsys_daemon.cli.output import progress, show_fields, show_rows
from recsys_stream.errors import InputError, RecsysError

if TYPE_CHECKING:
    from recsys_stream import Recommender, Scored

log = logging.getLogger(__name__)
TARGET = click.Path(dir_okay=False, path_type=Path)


def _json_value(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from error


def _json_flag(name: str, example: str) -> Callable[[Command], Command]:
    return flag(name, callback=_json_value, metavar="JSON", help=f"Such as '{example}'.")


def _seen_flag(name: str, action: str) -> Callable[[Command], Command]:
    help = f"""{action}, or by type and age: '{{"purchase": "90d"}}'."""
    return flag(
        name, is_flag=False, flag_value="true", default="false", callback=_json_value, metavar="[JSON]", help=help
    )


def with_filters(command: Command) -> Command:
    for decorate in (
        flag("--diversity", type=click.FloatRange(0, 1), default=0, help="How far like items are moved apart."),
        _json_flag("--max-per", '{"style": 1}'),
        flag("--newer-than", metavar="AGE", help="Only items first described or seen within this time, such as 14d."),
        _json_flag("--where", '{"category": "shoes", "price": {"max": 80}}'),
        flag("--max-seen", type=click.IntRange(0), help="Most items that the user has had."),
        _seen_flag("--only-seen", "Only what the user has shown interest in"),
        _seen_flag("--exclude-seen", "Leave out all that the user has had"),
        flag("--exclude", multiple=True, metavar="ITEM", help="Leave this item out. May be repeated."),
        flag("--offset", type=click.IntRange(0), default=0, help="Items to skip, for pages."),
        flag("-n", type=click.IntRange(1), default=20, help="Items in a list."),
    ):
        command = decorate(command)
    return command


@click.command()
@click.argument("user", required=False)
@with_store
@with_filters
@flag("--recent", multiple=True, metavar="ITEM", help="An item just seen, oldest first. May be repeated.")
@flag("--cart", multiple=True, metavar="ITEM", help="An item to go with. May be repeated.")
@flag("--context", callback=_json_value, metavar="JSON", help="""Such as '{"device": "mobile"}'.""")
@flag("--method", default="ranker", help="ranker, factors, item_neighbours, user_neighbours or popular.")
@flag("--users", type=FILE, help="Write a list for each id in this table, or text with one to a line.")
@flag("--to", type=TARGET, help="With --users: a .csv, .parquet or .jsonl file.")
@common
def recommend(
    user: str | None, store: str, prefix: str, users: Path | None, to: Path | None, as_json: bool, **ask: Any
) -> None:
    """Ask the stored model for a list, or write lists in bulk."""
    if (user is None) == (users is None) and (user is not None or not (ask["recent"] or ask["cart"] or ask["context"])):
        raise click.UsageError("name one USER, or a file of them with --users")
    if users is not None:
        from recsys_daemon.cli.bulk_lists import write_lists

        if to is None:
            raise click.UsageError("--users needs --to, the file to write")
        model = _load_for(ask, store, prefix)
        with progress("Writing lists") as report:
            counts = write_lists(model, users, to, ask, report)
        show_fields(counts, as_json)
        return
    model = _load_for(ask, store, prefix)
    if user is not None and model.user_vector(user) is None:
        log.info("user %r is unknown, so this is the list for a guest", user)
    _show_list(model, _asked(model.recommend, user, **ask), as_json)


@click.command()
@click.argument("item")
@with_store
@with_filters
@flag("--method", default="factors", help="factors or neighbours.")
@flag("--of", type=click.Choice(["items", "users"]), default="items", help="With users, ITEM is a user.")
@flag("--user", help="Whom --exclude-seen, --only-seen and --max-seen are about.")
@common
def similar(item: str, store: str, prefix: str, of: str, n: int, method: str, as_json: bool, **filters: Any) -> None:
    """List the items most like one item, or the users most like one user."""
    model = _load_for(filters, store, prefix)
    if (model.user_vector if of == "users" else model.describe_item)(item) is None:
        raise RecsysError(f"{of[:-1]} {item!r} is unknown")
    if of == "items":
        _show_list(model, _asked(model.similar_items, item, n, method, **filters), as_json)
    elif any(filters.values()):
        raise click.UsageError("filters apply to items, not to users")
    else:
        _show_users(_asked(model.similar_users, item, n, method), as_json)


@click.command()
@click.argument("items", nargs=-1, required=True, metavar="ITEM...")
@with_store
@with_filters
@flag("--user", help="Whom --exclude-seen, --only-seen and --max-seen are about.")
@common
def together(items: tuple[str, ...], store: str, prefix: str, as_json: bool, **filters: Any) -> None:
    """List what is bought together with some items."""
    model = _load_for(filters, store, prefix)
    unknown = [item for item in items if model.describe_item(item) is None]
    if len(unknown) == len(items):
        raise RecsysError(f"item {items[0]!r} is unknown")
    for item in unknown:
        log.warning("item %r is unknown, and is left out", item)
    _show_list(model, _asked(model.bought_together, items, **filters), as_json)


@click.command()
@click.argument("item")
@with_store
@flag("-n", type=click.IntRange(1), default=20, help="Users in the list.")
@flag("--offset", type=click.IntRange(0), default=0, help="Users to skip.")
@flag("--exclude", multiple=True, metavar="USER", help="Leave this user out. May be repeated.")
@_seen_flag("--exclude-seen", "Leave out those who have had the item")
@_seen_flag("--only-seen", "Only those who have shown interest in the item")
@_json_flag("--where", '{"region": "north"}')
@flag("--to", type=TARGET, help="Write the users to a .csv, .parquet or .jsonl file.")
@common
def audience(item: str, store: str, prefix: str, to: Path | None, as_json: bool, **filters: Any) -> None:
    """List the users most likely to want an item."""
    from recsys_stream.exports import check_target, write_audience

    if to:
        check_target(to)
    model = _load(store, prefix)
    if model.describe_item(item) is None:
        raise RecsysError(f"item {item!r} is unknown")
    found = _asked(model.audience, item, **filters)
    if to:
        show_fields({"users": write_audience(to, found, filters["offset"])}, as_json)
    else:
        _show_users(found, as_json)


@click.command()
@click.argument("user")
@click.argument("item")
@with_store
@flag("--context", callback=_json_value, metavar="JSON", help="""Such as '{"device": "mobile"}'.""")
@common
def predict(user: str, item: str, store: str, prefix: str, context: Any, as_json: bool) -> None:
    """Give the expected rating, from a model of ratings."""
    show_fields({"rating": round(_asked(_load(store, prefix).predict, user, item, context), 4)}, as_json)


@click.command()
@with_store
@flag("--of", type=click.Choice(["users", "items"]), default="users", help="What to group.")
@flag("-k", type=click.IntRange(1), default=8, help="Groups.")
@flag("--id", "member", help="Give this one's group alone.")
@flag(
    "--to",
    type=TARGET,
    help="Write each id's group to a .csv, .parquet or .jsonl file. Groups keep the numbers that they have in it.",
)
@common
def segments(store: str, prefix: str, of: str, k: int, member: str | None, to: Path | None, as_json: bool) -> None:
    """Group the users or the items by K-means."""
    from recsys_stream.exports import check_target, read_groups, write_table

    if to:
        check_target(to)
    model = _load(store, prefix)
    found = _asked(model.segments, of, k, like=read_groups(to) if to and to.exists() else None)
    if to:
        write_table(to, [found.table])
    if member is not None:
        show_fields({"id": member, "group": found.group_of(member)}, as_json)
    elif as_json:
        click.echo(json.dumps({"groups": [asdict(group) for group in found]}))
    else:
        rows = [("GROUP", "SIZE", "TYPICAL ITEMS", "FEATURES")]
        for group in found:
            typical = [
                title or item
                for item, title in zip(group.typical_items, model.titles(group.typical_items), strict=True)
            ]
            rows.append((str(group.id), f"{group.size:,}", "; ".join(typical[:3]), ", ".join(group.features[:3])))
        show_rows(rows)


@click.command()
@click.argument("user")
@with_store
@common
def inspect(user: str, store: str, prefix: str, as_json: bool) -> None:
    """Show all that is held on a user."""
    from recsys_stream.events.times import format_time

    held = _load(store, prefix).inspect(user)
    if held is None or as_json:
        show_fields(held or {"user": user, "held": False}, as_json)
        return
    history, vector = held.pop("history"), held.pop("vector")
    show_fields(
        {name: value for name, value in held.items() if value}
        | {"vector": f"{len(vector)} numbers", "history": f"{len(history):,} events"},
        False,
    )
    show_rows(
        ("", format_time(event["timestamp"]), event["type"], event["item"], str(event.get("value", "")))
        for event in history
    )


@click.command()
@with_store
@flag("--to", required=True, type=FOLDER, help="Where users.parquet and items.parquet go.")
@flag("--orthogonal", is_flag=True, help="Turn the vectors so that the item factors are orthogonal. No score changes.")
@common
def export(store: str, prefix: str, to: Path, orthogonal: bool, as_json: bool) -> None:
    """Write the user and item vectors as Parquet."""
    from recsys_stream.exports import export_vectors

    show_fields(export_vectors(_load(store, prefix).engine, to, orthogonal), as_json)


def _load(store: str, prefix: str) -> "Recommender":
    from recsys_daemon.warm_up import announce_compiling
    from recsys_stream import Recommender

    announce_compiling()
    return Recommender.load(store, prefix=prefix)


def _load_for(filters: dict[str, Any], store: str, prefix: str) -> "Recommender":
    """And warn of the filters that do not fit it."""
    model = _load(store, prefix)
    for warning in _asked(model.filter_warnings, filters["where"], filters["max_per"]):
        log.warning("%s", warning)
    return model


def _asked(question: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """An argument that the model refuses came from the command line."""
    try:
        return question(*arguments, **named)
    except InputError as error:
        raise click.UsageError(str(error)) from error


def _show_users(found: "list[Scored]", as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"users": [{"user": user, "score": score} for user, score in found]}))
    else:
        show_rows((user, f"{score:.4f}") for user, score in found)


def _show_list(model: "Recommender", found: "list[Scored]", as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"items": [scored._asdict() for scored in found]}))
    else:
        titles = model.titles([item for item, _ in found])
        show_rows((item, f"{score:.4f}", title or "") for (item, score), title in zip(found, titles, strict=True))
