"""Files programs on the backends with planted bugs."""

from contextlib import closing

from fuzzer.filing.job import Filing
from fuzzer.jobs import Known, Target
from fuzzer.run.runner import Runner
from fuzzer.triggers.known import decode_known
from tests.written import PLANTED


def runner_of(function, **limits):
    return closing(Runner(Target(f"{PLANTED}:{function}", **limits)))


def shrink(runner, program, known=(), seconds=1e9):
    known = [Known(id, finding.trigger) for id, finding in enumerate(known, 1)]
    return Filing(runner, decode_known(known), seconds).run(program)
