from copy import copy
from functools import cache
from itertools import islice, tee

import pytest

from strategies.catalogue.declarations import catalogue
from strategies.generate.sampling import stream
from strategies.generate.strategy import programs

_PATIENCE = 2000


@pytest.fixture(scope="session")
def programs_of():
    """Short programs of one operator, drawn as they are read and kept for the next test.

    A test stops reading once it has seen what it looks for, so only a failure reads them all.
    """

    @cache
    def kept(operator):
        if not catalogue()[operator].has_kernel:
            pytest.skip("this torch was built without its library")
        nodes = (1, 2 if catalogue()[operator].stands_alone else 4)
        return tee(islice(stream(programs(ops=[operator], nodes=nodes), seed=0), _PATIENCE), 1)[0]

    return lambda operator: copy(kept(operator))
