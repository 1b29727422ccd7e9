"""Tells whether a pass is evidence that a failure is gone."""

from collections.abc import Iterator

from fuzzer.jobs import BuildInfo
from fuzzer.sandbox.variables import CHECKSUM, HIDDEN, parsed
from service.store.models import Failure

_VECTORS = ("DEFAULT", "AVX2", "AVX512")  # torch's names, the narrowest first


def doubt_about_pass(failure: Failure, build: BuildInfo) -> str | None:
    """Return why a pass does not close the failure, or None if it does.

    It must be on another build, under the conditions in which the failure showed.
    """
    if changes := list(_changes(failure.evidence.environment, dict(build.environment))):
        return f"it passes, but {', and '.join(changes)}"
    if build.version == failure.version:
        return "it passes, but on the build on which it failed"
    return None


def _changes(there: dict[str, str], here: dict[str, str]) -> Iterator[str]:
    if "variables" in there:  # Release 0.1.0 did not record them.
        old, new = parsed(there["variables"]), parsed(here.get("variables", ""))
        for name in sorted({*old, *new}):
            if old.get(name) != new.get(name):
                yield f"{name} was {old.get(name, 'unset')} and is {new.get(name, 'unset')} here"
        hidden = [name for name in old if old[name] == new.get(name) == HIDDEN]
        if hidden and old == new and there.get(CHECKSUM) != here.get(CHECKSUM):
            yield f"{' or '.join(hidden)} may have had another value"
    before, after = _vectors(there), _vectors(here)
    is_wider = before in _VECTORS and after in _VECTORS[_VECTORS.index(before) :]
    if before and after != before and not is_wider:
        yield f"the CPU had {before} vectors and has {after} here"
    if there.get("device", here.get("device")) != here.get("device"):
        yield f"the device was {there['device']} and is {here.get('device')} here"


def _vectors(environment: dict[str, str]) -> str:
    """Return the vector extension, which is recorded in brackets after the CPU's name."""
    return environment.get("cpu", "").rpartition("(")[2].rstrip(")")
