"""When two names of a class are the same name, typed differently."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def spelling(name: str) -> str:
    """Gives what names share if they differ only in case, spaces, encoding or a final stop."""
    folded = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return folded.rstrip(".") or folded


def matched(names: Iterable[str], known: Sequence[str]) -> dict[str, int]:
    """Gives each name's place in ``known``, where it is there exactly or in one other spelling."""
    exact = {name: place for place, name in enumerate(known)}
    counts = Counter(map(spelling, known))
    alike = {key: place for place, key in enumerate(map(spelling, known)) if counts[key] == 1}
    places = {name: exact.get(name, alike.get(spelling(name))) for name in dict.fromkeys(names)}
    return {name: place for name, place in places.items() if place is not None}
