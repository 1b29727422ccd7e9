"""The ways in which a call into a sandbox ends without an answer."""

from fuzzer.verdict import Kind, Outcome, Verdict


class Stopped(Exception):
    """The caller asked to stop."""


class Fault(Exception):
    """A bug of our own, which is never blamed on the backend."""


class Died(Exception):
    """The process crashed, or was killed for passing a limit."""

    def __init__(self, kind: Kind, site: str, explanation: str, log: str = "") -> None:
        super().__init__(explanation)
        self.verdict = Verdict(Outcome.FAIL, kind, explanation, site=site, log=log)
