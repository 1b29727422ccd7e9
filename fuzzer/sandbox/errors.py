"""The ways in which a call into a sandbox ends without an answer."""

from fuzzer.verdict import Kind, Outcome, Verdict

STACK_KEPT = 20  # lines in a log, the deepest frame first


class Stopped(Exception):
    """The caller asked to stop."""


class Fault(Exception):
    """A bug of our own, which is never blamed on the backend."""


class Died(Exception):
    """The process crashed, or was killed for passing a limit."""

    def __init__(self, kind: Kind, site: str, explanation: str, dump: str = "") -> None:
        super().__init__(explanation)
        self.dump = dump  # the stacks that gdb and the fault handler wrote
        log = "".join(dump.splitlines(keepends=True)[:STACK_KEPT])
        self.verdict = Verdict(Outcome.FAIL, kind, explanation, site=site, log=log)
