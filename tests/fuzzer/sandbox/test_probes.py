import inspect
from importlib import import_module

import pytest
import torch

from fuzzer.reach import listed
from fuzzer.sandbox import probes

SOURCE = """\
def counter():
    '''Counts.'''
    total = 0
    def add(n):
        nonlocal total
        total += n
        return total
    return add

made_earlier = counter()

class Twice:
    def __call__(self, x):
        if x is None:
            raise ValueError
        return x * 2
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("probes")).joinpath("probed.py").write_text(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield import_module("probed")


def test_each_run_gets_its_own_lines_and_leaves_the_code_as_it_was(module):
    code = module.counter.__code__
    with probes.probing(("probed.py",)) as first:
        assert module.made_earlier(2) == 2
    with probes.probing(("probed.py",)) as second, pytest.raises(ValueError) as raised:
        module.Twice()(None)
    assert (listed(first["probed.py"]), listed(second["probed.py"])) == ([6, 7], [14, 15])
    assert inspect.getinnerframes(raised.tb)[-1].lineno == 15
    assert module.counter.__code__ is code
    outline = probes.source_map(("probed.py",))["probed.py"]
    assert {each.name: listed(each.lines) for each in outline} == {
        "counter": [3, 4, 8],
        "counter.add": [6, 7],
        "Twice.__call__": [14, 15, 16],
    }


def test_dynamo_can_inline_probed_code(module):
    twice = module.Twice()
    with probes.probing(("probed.py",)) as reach:
        compiled = torch.compile(lambda x: twice(x), backend="eager", fullgraph=True)
        assert compiled(torch.ones(1)) == 2
    assert listed(reach["probed.py"]) == [14, 16]
