"""Parses the lists of operators and dtypes that users type, as in `--ops` and `--dtypes`."""

import re
from collections.abc import Iterable
from functools import cache

import torch

from strategies.catalogue import aliases
from strategies.catalogue.declarations import catalogue
from strategies.catalogue.spelling import Template
from strategies.errors import InputError, unknown_name


def operators(given: str | Iterable[str]) -> tuple[str, ...]:
    """Return the catalogue's names for these operators, without duplicates."""
    return tuple(dict.fromkeys(map(_operator, _words(given, "operator"))))


def dtypes(given: str | Iterable[object]) -> tuple[str, ...]:
    """Return the canonical names of these dtypes, without duplicates."""
    names = tuple(dict.fromkeys(map(aliases.dtype, _words(given, "dtype"))))
    if any(name.startswith("complex") for name in names):
        raise InputError("Complex dtypes are drawn by `--features complex`, and not by --dtypes.")
    return names


def _words(given: str | Iterable[object], what: str) -> list[str]:
    text = given if isinstance(given, str) else ",".join(map(str, given))
    words = re.findall(r"[^\s,;]+", text)
    if not words:
        raise InputError(f"Name at least one {what}, or leave the option out to get them all.")
    return words


def _operator(word: str) -> str:
    if aliases.fold(word) not in _folded():
        short = word.rpartition(".")[2].lower()
        raise unknown_name("operator", short, catalogue(), "`dissent ops` lists them all.")
    name = _folded()[aliases.fold(word)]
    if not catalogue()[name].is_available:
        raise InputError(f"{name} is not available in this build of torch {torch.__version__}.")
    return name


@cache
def _folded() -> dict[str, str]:
    """Map the folded name of each operator, and of each of its spellings, to the operator."""
    spelled = {
        aliases.fold(spelling.name): operator.name
        for operator in catalogue().values()
        for spelling in operator.spellings.values()
        if not isinstance(spelling, Template)
    }
    return spelled | {aliases.fold(name): name for name in catalogue()}
