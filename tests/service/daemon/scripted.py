"""Replaces `fuzzer.worker` in a real worker process, so that tests can cause faults quickly.

The backend is named `FOLDER/backend.py:name`. Its setting `bugs` is the number of bugs that its
programs hit, `important` is the number of those with medium priority and not low, and `shrinks` is
the number of jobs needed to shrink one. Files in the folder switch on other behaviour, such as a
crash. Every job is logged to the file `journal` there.
"""

import json
import os
import signal
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from fuzzer.backends.spec import parse
from fuzzer.findings import Finding
from fuzzer.jobs import BuildInfo, File, Fuzz, Probe, Retest, Suspect
from fuzzer.priority import Priority
from fuzzer.reach import Aim
from fuzzer.results import Filed, Mapped, New, Result, Retested, Searched, Unfinished
from fuzzer.verdict import Kind, Outcome, Verdict
from fuzzer.yields import Yield
from strategies.coverage import Tally


def perform(job, stop):
    spec = parse(job.target.backend)
    file, _, name = spec.name.rpartition(":")
    folder, kind = Path(file).parent, type(job).__name__.lower()

    def cue(what):
        return any((folder / each).exists() for each in (what, f"{name}.{what}"))

    entry = {"job": kind, "backend": name, "pid": os.getpid(), "host": os.environ.get("HOST_NAME")}
    if isinstance(job, Fuzz):
        entry |= {"seed": job.seed, "covered": sum(each.passed for each in job.coverage.values())}
        entry |= {"ops": job.scope.ops, "dtypes": job.scope.dtypes}
    with (folder / "journal").open("a") as journal:
        journal.write(json.dumps(entry) + "\n")

    if cue("missing") or cue(f"missing-on-{entry['host']}"):
        return Result(unavailable="its library is missing")
    if cue("killed"):
        return Result(unavailable="its sandbox was killed", was_killed=True)
    if cue(f"crash-{kind}"):
        os.kill(os.getpid(), signal.SIGSEGV)
    if cue(f"raise-{kind}"):
        raise KeyError("a bug of our own")
    if cue("flood"):
        sys.stdout.write("noise\n" * 200_000)
    if cue("leak"):
        leaked.append(b"x" * (30 << 20))
    while cue(f"hang-{kind}") or (cue(f"slow-{kind}") and not stop()):
        time.sleep(0.02)

    version = (folder / "version").read_text() if cue("version") else "1"
    build, report = BuildInfo(job.target.backend, version, {}), None
    match job:
        case Probe():
            report = Mapped({}, Aim())
        case Fuzz():
            report = fuzz(job, 0 if cue("fixed") else spec.settings.get("bugs", 0))
        case File(suspect=suspect):
            if stop() or suspect.runs + 1 < spec.settings.get("shrinks", 1):
                report = Filed(Unfinished(replace(suspect, nodes=2, runs=suspect.runs + 1)))
            else:
                important = [f"bug{n}" for n in range(spec.settings.get("important", 0))]
                priority = Priority.MEDIUM if suspect.hint in important else Priority.LOW
                report = Filed(New(replace(finding(suspect.hint, build), priority=priority)))
        case Retest():
            fails = Verdict(Outcome.FAIL, Kind.VALUE)
            report = Retested(Verdict(Outcome.PASS) if cue("fixed") else fails)
    return Result(report, build)


def fuzz(job, bugs):
    time.sleep(0.03)
    cases = min(job.cases, 10)
    known = {each.trigger: each.failure for each in job.known}
    found = Searched(Counter({Outcome.PASS: cases}), 2 * cases)
    found.coverage = {("abs", ""): Tally(passed=cases)}
    found.yields = {"plain": Yield(0.03, cases)}
    for bug in (f"bug{number}" for number in range(bugs)):
        if bug in known:
            found.recurred[known[bug]] += 1
        else:
            found.suspects.append(Suspect(bug, Kind.VALUE, (bug,), 5, bug, source="plain"))
    return found


def finding(bug, build):
    texts = dict.fromkeys(
        ("title", "trigger", "identity", "case", "source", "script", "digest"), bug
    )
    return Finding(
        build.filed_under,
        build.version,
        **texts,
        needs=(bug,),
        verdict=Verdict(Outcome.FAIL, Kind.VALUE),
        ops=(bug,),
        dtypes=("float32",),
        nodes=1,
        size=1,
        minimized=True,
        rate=1.0,
        environment={},
    )


def close():
    pass


leaked = []
