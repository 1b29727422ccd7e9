"""Makes text from a backend or a user safe to show in a terminal, a page or a report."""

import re

# Colours, and the "erase to the end of the line" that GCC writes after each of them.
_COLOUR = re.compile(r"\x1b\[[0-9;:]*[mK]")
# Control characters other than tab and newline, Unicode's line separators, the marks that reverse
# the direction of text, and lone surrogates.
_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert_lines(text: str) -> str:
    r"""Return the text without colour codes, and with control characters written out as `\x07`."""
    plain = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], plain)


def inert(text: str) -> str:
    """Return the text as `inert_lines` does, but on one line, with newlines written out too."""
    return inert_lines(text).replace("\n", r"\n")
