"""The state that all workers of a campaign share."""

from dataclasses import dataclass

from service.daemon.coverage_cache import CoverageCache
from service.daemon.database_writer import DatabaseWriter
from service.daemon.guide import Guide
from service.daemon.old_build import OldBuild
from service.daemon.plan import Plan
from service.daemon.progress import Progress
from service.daemon.scheduler import Scheduler


@dataclass(frozen=True)
class CampaignContext:
    campaign_id: int
    plan: Plan
    scheduler: Scheduler
    writer: DatabaseWriter
    coverage: CoverageCache
    progress: Progress
    guides: dict[tuple[str, str], Guide]  # by the name and the version of a backend
    old: OldBuild | None
