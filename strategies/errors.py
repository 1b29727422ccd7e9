"""The one exception that is the user's to mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A bad name, file or option. The message is one line and says what to do."""


def unknown_name(what: str, name: str, choices: Iterable[str], listing: str) -> InputError:
    nearest = get_close_matches(name, list(choices), n=3)
    guess = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{guess} {listing}")
