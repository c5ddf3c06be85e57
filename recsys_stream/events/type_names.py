"""What shops call the types of event."""

import functools
import unicodedata

_USUAL = {
    "click": "clicks clicked view views viewed pv pageview detail detailview viewitem viewproduct productview "
    "productviewed productclick",
    "cart": "addtocart addedtocart addcart cartadd addtobasket addtobag basket productadded",
    "purchase": "purchases purchased buy bought transaction order ordered sale checkoutcompleted ordercompleted",
    "dislike": "disliked",
    "rating": "rate rated",
    "ignore": "return returned refund refunded removefromcart",
}
USUAL_TYPES = {name: ours for ours, names in _USUAL.items() for name in (ours, *names.split())}


@functools.lru_cache(4096)
def folded(name: str) -> str:
    """`Add to cart`, `add_to_cart` and `addToCart` are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
