"""Files the bugs of a user's model, and knows which failures the user has accepted."""

import re
from collections.abc import Iterable

from sqlalchemy.orm import Session

from fuzzer.findings import Finding
from fuzzer.jobs import Known
from service.store import ledger, queries, usage
from service.store.models import Failure

# Releases have worded some titles differently. These replacements make the wordings equal.
_WORDINGS = {
    r"` with |[()]": " ",
    "`": "",
    r"several in dims?": "several dims",
    r"\b(\w+\.apply|custom_function)\b": "autograd.Function",
    r"\btorch\.(func\.)?(?=grad|jvp|vmap|jac)": "",
    r"\bjac(rev|fwd)\b": "jacobian",
    "double_backward": "grad of grad",
    r" +(?=[ :])": "",
}


class Accepted:
    """The failures that `--accept` names, by id or by title."""

    def __init__(self, session: Session, texts: Iterable[str]) -> None:
        """An id must exist already, or it would accept whichever bug is stored next."""
        self._texts = {_as_typed(text): text for text in texts}
        ids = (key for key in self._texts if key.isdecimal())
        self._ids = {key: queries.failure(session, int(key)).id for key in ids}
        self._met: set[str] = set()

    @property
    def unmet(self) -> list[str]:
        """The accepted ids and titles that no model has run into."""
        return [text for key, text in self._texts.items() if key not in self._met]

    def includes(self, failure: Failure) -> bool:
        matched = {key for key, id in self._ids.items() if id == failure.id}
        # Release 0.2.0 did not say in a title that an argument must be absent.
        titles = failure.title, re.sub(r" without \w+", "", failure.title)
        matched |= {*map(_as_typed, titles)} & self._texts.keys()
        self._met |= matched
        return bool(matched)


def known(session: Session, backend: str) -> tuple[Known, ...]:
    """Return the known triggers, but not those of half-shrunk failures, which are shrunk again."""
    unfinished = {failure.id for failure in usage.unfinished(session)}
    return tuple(each for each in ledger.known(session, backend) if each.failure not in unfinished)


def record(
    session: Session,
    bug: Finding | int,
    model: str,
    place: str,
    *,
    is_repeat: bool,
    was_stopped: bool,
) -> tuple[Failure, bool]:
    """File a finding or a known failure that a model meets. Return it, and whether it is new.

    With `is_repeat`, the model has met this failure before, and it is not counted again.
    """
    id, is_new = (bug, False) if isinstance(bug, int) else ledger.record(session, bug)
    if isinstance(bug, int) and not is_repeat:
        ledger.recur(session, {id: 1})
    failure = queries.failure(session, id)
    if was_stopped and not failure.minimized:
        usage.record_unfinished(failure, model)
    else:
        usage.record_use(failure, model, place)
        usage.supersede_unfinished(session, failure, model)
    return failure, is_new


def _as_typed(text: str) -> str:
    """Normalise an id or a title, so that it matches in ASCII and in any release's wording."""
    text = " ".join(text.replace("…", "...").replace("→", "->").split()).removeprefix("#")
    for pattern, common in _WORDINGS.items():
        text = re.sub(pattern, common, text)
    return text
