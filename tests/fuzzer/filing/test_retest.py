"""A retest runs what failed, even if the backend's defaults have changed."""

from fuzzer.case import Case
from fuzzer.filing.retest import retest
from fuzzer.jobs import Retest, Target
from fuzzer.run.runner import Runner
from fuzzer.verdict import Kind
from tests.written import Writer

BACKEND = """
def run(model, inputs, level):
    return model(*inputs) + (level == 2)

run.options = {"level": [0, 2]}
"""


def test_an_option_keeps_the_default_with_which_it_failed(tmp_path):
    (tmp_path / "mine.py").write_text(BACKEND)
    target, w = Target(f"{tmp_path}/mine.py:run"), Writer()
    program = w.program(w.call("neg", w.input(2)))
    with Runner(target) as runner:
        for level, kind in {0: None, 2: Kind.VALUE}.items():
            case = Case(program, target, Kind.VALUE, {"default options": f'{{"level": {level}}}'})
            assert retest(Retest(target, case.to_json(), runs=1), case, runner).verdict.kind is kind
