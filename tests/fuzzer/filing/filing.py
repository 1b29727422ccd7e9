"""Files programs on the backends with planted bugs."""

from contextlib import closing

from fuzzer.case import read_case
from fuzzer.filing.job import Filing
from fuzzer.jobs import Known, Target
from fuzzer.results import New
from fuzzer.run.runner import Runner
from fuzzer.triggers.known import decode_known
from fuzzer.triggers.trigger import Trigger
from strategies.eager.trace import trace
from tests.written import PLANTED


def runner_of(function, **limits):
    return closing(Runner(Target(f"{PLANTED}:{function}", **limits)))


def shrink(runner, program, known=(), seconds=1e9):
    known = [Known(id, finding.trigger) for id, finding in enumerate(known, 1)]
    filed = Filing(runner, decode_known(known), seconds).run(program)
    if isinstance(filed.ending, New) and not filed.ending.finding.documented:
        assert_meets_its_trigger(filed.ending.finding)
    return filed


def assert_meets_its_trigger(finding):
    trigger = Trigger.from_json(finding.trigger)
    is_noise = not trigger.calls and finding.rate < 1
    assert is_noise or trigger.matches(trace(read_case(finding.case).program))
