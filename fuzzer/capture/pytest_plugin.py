"""The pytest plugin of `dissent record`. It writes a case for each test, and a line about it."""

import hashlib
import json
import os
import re
from collections.abc import Generator
from pathlib import Path

import pytest

from fuzzer.capture.bystander import Bystander, apart
from fuzzer.capture.tape import UncapturedError
from fuzzer.case import RECORDED, Case, read_case
from fuzzer.jobs import Target
from fuzzer.verdict import Kind
from strategies.errors import InputError

# Variables, since the workers of pytest-xdist inherit them.
_OUT, _JOURNAL = (Path(os.environ[f"DISSENT_RECORD_{name}"]) for name in ("OUT", "JOURNAL"))


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    bystander = Bystander()
    try:
        with bystander:
            return (yield)
    finally:
        _note(item, _saved(bystander, item.nodeid))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "setup" and not report.passed:
        _note(item, f"it {'is skipped' if report.skipped else 'fails'} before it starts")
    return report


def _saved(bystander: Bystander, test: str) -> str | None:
    """Write the test's case, or return why it has none."""
    words = re.sub(r"\W+", "_", test.rpartition("/")[2].replace(".py::", "_"), flags=re.ASCII)
    digest = hashlib.sha256(test.encode(errors="replace")).hexdigest()[:8]
    try:
        text = Case(bystander.program(), Target(RECORDED), Kind.VALUE).to_json()
        with apart():
            read_case(text, "its case")  # which must be within the format's limits
        (_OUT / f"{words.strip('_')[:100]}-{digest}.json").write_text(text, encoding="utf-8")
    except (UncapturedError, InputError) as reason:
        return str(reason)
    except OSError as error:
        return f"its case cannot be written ({error.strerror})"
    except Exception as error:  # Nothing of ours may fail a test.
        return f"its calls do not run apart from it ({type(error).__name__})"
    return None


def _note(item: pytest.Item, problem: str | None) -> None:
    with _JOURNAL.open("a", encoding="utf-8") as journal:
        journal.write(json.dumps([item.nodeid, problem]) + "\n")
