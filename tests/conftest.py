import os

import pytest

from fuzzer.backends import registry
from fuzzer.sandbox.variables import changing

# Tensors are tiny, and idle threads spin: tests that run side by side are far slower without it.
os.environ["OMP_NUM_THREADS"] = "1"
VARIABLES = set(os.environ)


@pytest.fixture(scope="module", autouse=True)
def users_environment():
    """Backends set variables as they are imported, which a later test would take for a user's."""
    for name in set(changing(registry.manifest("tests/planted.py:ten"))) - VARIABLES:
        del os.environ[name]
