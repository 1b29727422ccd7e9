"""Finds whether the installed libraries have the names that a backend, option or stage needs."""

import pkgutil
from collections.abc import Iterable
from functools import cache


def lacking(needs: Iterable[str]) -> list[str]:
    """Return those of the dotted names, such as "torch.jit.trace", that do not exist here.

    This imports the libraries that they name.
    """
    return [name for name in needs if not _exists(name)]


@cache
def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True
