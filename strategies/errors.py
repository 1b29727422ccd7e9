"""The exception for mistakes in the user's input."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A bad name, file or option. The message is one line and says what to do."""


def unknown_name(what: str, name: str, choices: Iterable[str], listing: str) -> InputError:
    """Return an error that suggests the nearest choices. `listing` says where to find them all."""
    nearest = get_close_matches(name, list(choices), n=3)
    guess = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{guess} {listing}")
