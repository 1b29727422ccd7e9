"""A symptom: how a run fails, without the details that change from one program to the next."""

import re
from typing import NamedTuple

from fuzzer.verdict import Kind, Verdict
from strategies.catalogue.declarations import operators_with

_COARSEST_FIRST = (Kind.SHAPE, Kind.DTYPE, Kind.VALUE, Kind.NONFINITE)


class Symptom(NamedTuple):
    kind: Kind
    site: str = ""  # where an error was raised, or the signal of a crash

    def covers(self, other: "Symptom | None") -> bool:
        """Whether a bug with this symptom can also show as the other one.

        A call that gets its shape wrong on some inputs may get only its values wrong on others.
        The reverse does not hold: wrong values do not explain a wrong shape. An error or a crash
        without a site covers those at any site.
        """
        if other is None:
            return False
        if self.kind in _COARSEST_FIRST and other.kind in _COARSEST_FIRST:
            return _COARSEST_FIRST.index(self.kind) <= _COARSEST_FIRST.index(other.kind)
        return self.kind is other.kind and self.site in ("", other.site)


def symptom_of(verdict: Verdict) -> Symptom | None:
    """Return the symptom of a failure, or None if the verdict is not a failure."""
    if verdict.kind is None:
        return None
    if verdict.kind.is_wrong_result:
        # Whether a wrong value is seen in an output or in an input depends only on the program.
        return Symptom(Kind.VALUE if verdict.kind is Kind.MUTATION else verdict.kind)
    # A message often names the operator and its rank, which are for the trigger to say.
    place, colon, message = verdict.site.partition(": ")
    place = re.sub(r"[123](?=[dD]\b)", "N", place)
    words = ("…" if word.lower() in operators_with() else word for word in message.split())
    return Symptom(verdict.kind, f"{place}{colon}{' '.join(words)}")
