"""The forms in which a stored failure's reproducer is handed out."""

from fuzzer.reproducer.regression import regression_test
from fuzzer.verdict import Kind
from service.store.models import Failure


def short_script(failure: Failure) -> str:
    """Return the short reproducer, or the standalone script if the failure has none."""
    return failure.evidence.short or failure.evidence.script


def pytest_file(failure: Failure) -> str:
    """Return a regression test. A crash or a hang is tested in a process of its own."""
    evidence = failure.evidence
    short = None if failure.kind in (Kind.CRASH, Kind.TIMEOUT) else evidence.short
    return regression_test(failure.id, failure.title, evidence.script, short)
