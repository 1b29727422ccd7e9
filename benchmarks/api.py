"""Latency of the API's list and detail over HTTP, against `dissent serve` on loopback.

    python benchmarks/api.py [--requests N] [--db URL_OF_AN_EMPTY_DATABASE]

The database is filled with synthetic failures, to 10,000 and then to 100,000.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from statistics import quantiles

import httpx
from sqlalchemy import Engine, insert, select

from fuzzer.backends.registry import MAIN
from fuzzer.verdict import Difference, Element, Kind, Outcome, Place, Verdict
from service.store.database import connect, writing
from service.store.models import Event, Evidence, Failure, Tag

SIZES = (10_000, 100_000)
OPS = [f"operator_{number}" for number in range(300)]
DTYPES = ("float32", "float32", "float16", "int64", "bool")
STATUSES = ("open",) * 6 + ("fixed",) * 2 + ("ignored", "regressed")
START = datetime(2030, 1, 1)

random = Random(0)


def found_at(id: int) -> datetime:
    return START + timedelta(minutes=id)


def requests(size: int) -> dict[str, Callable[[], str]]:
    """Return, by name, functions that make what follows /api/v1/failures in a request."""
    return {
        "detail": lambda: f"/{random.randint(1, size)}",
        "list": lambda: "",
        "a later page": lambda: f"?cursor={random.randint(1, size)}",
        "backend": lambda: f"?backend={random.choice(MAIN)}",
        "backend, kind, status": lambda: f"?backend={random.choice(MAIN)}&kind=crash&status=fixed",
        "op": lambda: f"?op={random.choice(OPS)}",
        "dtype": lambda: "?dtype=fp32",
        "op, dtype, backend": lambda: f"?op={random.choice(OPS)}&dtype=fp16&backend=onnx",
        "not minimized": lambda: "?minimized=false",
        "since, long ago": lambda: f"?since={START.isoformat()}",
        "since, last ten": lambda: f"?since={found_at(size - 9).isoformat()}",
        "search": lambda: f"?q={random.choice(OPS)}+wrong",
        "search, no match": lambda: "?q=nowhere",
    }


def fill(engine: Engine, ids: range) -> None:
    elements = tuple(Element((i,), "1.25", "1.5", "1e-06", wrong=True) for i in range(8))
    difference = Difference(Place("output", 0), Kind.VALUE, "8 differ", "f[8]", "f[8]", elements)
    evidence = dict(
        case="x" * 800,
        source="x" * 400,
        script="x" * 1600,
        needs=["x" * 40],
        verdict=asdict(Verdict(Outcome.FAIL, Kind.VALUE, "8 differ", (difference,))),
        environment={"torch": "2.13.0"},
        kernels=[],
        rate=1.0,
    )
    failures, tags = [], []
    for id in ids:
        ops = random.sample(OPS, random.choice((1, 1, 2)))
        failures.append(
            dict(
                id=id,
                backend=random.choice(MAIN),
                title=f"{' → '.join(ops)}(argument_{id}=…): wrong values",
                kind=random.choice(list(Kind)),
                status=random.choice(STATUSES),
                nodes=len(ops),
                size=100,
                minimized=random.random() > 0.02,
                digest=f"{id // 2:064x}",
                version="1.0+0123abcd",
                first_seen=found_at(id),
            )
        )
        tags += [dict(failure_id=id, facet="op", name=op) for op in ops]
        tags.append(dict(failure_id=id, facet="dtype", name=random.choice(DTYPES)))
    with writing(engine) as session:
        session.execute(insert(Failure), failures)
        session.execute(insert(Tag), tags)
        session.execute(insert(Evidence), [dict(evidence, failure_id=id) for id in ids])
        session.execute(insert(Event), [dict(failure_id=id, what="found") for id in ids])


@contextmanager
def server(db: str) -> Iterator[httpx.Client]:
    command = [str(Path(sys.executable).with_name("dissent")), "serve", "--port", "0", "--db", db]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            greeting = process.stderr.readline()
            url = re.search(r"http://\S+", greeting) or sys.exit(greeting)
            with httpx.Client(base_url=url[0], trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()


def p95(client: httpx.Client, request: Callable[[], str], count: int) -> float:
    milliseconds = []
    for _ in range(count + 1):
        start = time.perf_counter()
        client.get(f"/api/v1/failures{request()}").raise_for_status()
        milliseconds.append(1000 * (time.perf_counter() - start))
    return quantiles(milliseconds[1:], n=20, method="inclusive")[-1]  # the first one warms up


def measure(db: str, count: int) -> None:
    engine = connect(db)
    with engine.connect() as connection:
        if connection.scalar(select(Failure.id).limit(1)):
            sys.exit("The database holds failures. Name an empty one.")
    rows: dict[str, list[float]] = {}
    for filled, size in zip((0, *SIZES), SIZES, strict=False):
        for first in range(filled + 1, size, 10_000):
            fill(engine, range(first, first + 10_000))
        with writing(engine) as session:
            if engine.dialect.name == "postgresql":  # as autovacuum would have done by now
                session.connection().exec_driver_sql("ANALYZE")
        with server(db) as client:
            for name, request in requests(size).items():
                rows.setdefault(name, []).append(p95(client, request, count))
    print(f"{'p95 in ms, ' + engine.dialect.name:24}", *(f"{size:8,}" for size in SIZES))
    for name, times in rows.items():
        print(f"{name:24}", *(f"{each:8.1f}" for each in times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200, help="of each kind, at each size")
    parser.add_argument("--db", help="by default, a temporary SQLite file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.db or f"{folder}/dissent.db", arguments.requests)
