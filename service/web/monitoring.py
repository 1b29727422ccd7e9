"""The health check and the Prometheus metrics. Both come from the database, which daemons share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import select
from sqlalchemy.orm import Session

from service.store import overview
from service.store.models import Failure, Queued
from service.web.schemas import Reading

router = APIRouter(generate_unique_id_function=lambda route: route.name)


@router.get("/healthz")
def health(session: Reading) -> dict[str, str]:
    """200 while the database answers, and 503 otherwise. It needs no token."""
    session.execute(select(Failure.id).limit(1))
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(session: Reading) -> PlainTextResponse:
    """Totals, for Prometheus."""
    return PlainTextResponse(generate_latest(_Totals(session)), media_type=CONTENT_TYPE_LATEST)


@dataclass(frozen=True)
class _Totals(Collector):
    session: Session

    def collect(self) -> Iterator[Metric]:
        failures = overview.count_by(self.session, Failure.backend, Failure.status)
        yield _gauge("dissent_failures", "Failures.", ["backend", "status"], failures)
        ranked = overview.open_failures_by_priority(self.session)
        labels = ["backend", "priority"]
        yield _gauge("dissent_open_failures", "Open and regressed failures.", labels, ranked)
        suspects = overview.count_by(self.session, Queued.backend)
        yield _gauge("dissent_suspects", "Cases to shrink.", ["backend"], suspects)
        running = overview.running(self.session)
        yield GaugeMetricFamily("dissent_campaigns_running", "Live campaigns.", running)
        cases, operators, faults = overview.totals(self.session)
        yield CounterMetricFamily("dissent_cases", "Cases judged.", cases)
        yield CounterMetricFamily("dissent_operators", "Calls run and compared.", operators)
        yield CounterMetricFamily("dissent_faults", "Faults of torchdissent itself.", faults)


def _gauge(name: str, meaning: str, labels: list[str], counts: Mapping[Any, int]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for values, count in counts.items():
        gauge.add_metric(values, count)
    return gauge
