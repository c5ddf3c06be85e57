"""Why a sound event is left out. Rows hold these in `problem`, and checkpoints count by them."""

from collections.abc import Mapping

FIRST_OMISSION, MOST_OMISSIONS = 224, 32
(
    IGNORED_TYPE, GUEST, RETURNED, TOTALS, TOMBSTONE, BEFORE_START, SKIPPED_PERIOD, ALREADY_LEARNED,
    RESEND, ERASED_USER, DELETED_ITEM, OUTDATED, TWO_ACCOUNTS,
) = range(FIRST_OMISSION, FIRST_OMISSION + 13)  # fmt: skip

OMISSIONS = {
    IGNORED_TYPE: ("ignored_type", "of an ignored type"),
    GUEST: ("guest", "with no user"),
    RETURNED: ("return", "returns (negative quantity)"),
    TOTALS: ("totals", "holding a table's totals"),
    TOMBSTONE: ("tombstone", "Kafka tombstones"),
    BEFORE_START: ("before_start", "before --start"),
    SKIPPED_PERIOD: ("skipped_period", "within --skip"),
    ALREADY_LEARNED: ("already_learned", "already learned from a file"),
    RESEND: ("resend", "sent before with the same id"),
    ERASED_USER: ("erased_user", "of an erased user"),
    DELETED_ITEM: ("deleted_item", "of a deleted item"),
    OUTDATED: ("outdated", "older than what is known"),
    TWO_ACCOUNTS: ("two_accounts", "linking an account to an account"),
}


def omissions_in_words(counts: Mapping[int, int]) -> str:
    return ", ".join(f"{count:,} {OMISSIONS[code][1]}" for code, count in counts.items() if count)
