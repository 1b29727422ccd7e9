"""A release's database opens on PostgreSQL too. Its rows are copied there from the SQLite file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, select, text

import migrations

RELEASED = Path(__file__).parents[2] / "released"
RELEASES = sorted(path.parent for path in RELEASED.glob("*/dissent.db"))


def copy(release, url):
    source = create_engine(f"sqlite:///file:{release}/dissent.db?immutable=1&uri=true")
    target = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with source.connect() as old, target.begin() as new:
        config = Config(attributes={"connection": new})
        config.set_main_option("script_location", migrations.__path__[0])
        command.upgrade(config, old.scalar(text("SELECT version_num FROM alembic_version")))
        new.execute(
            text("SET LOCAL session_replication_role = replica")
        )  # Rows refer to later ones.
        (tables := MetaData()).reflect(old)
        for table in tables.sorted_tables:
            rows = [dict(row) for row in old.execute(select(table)).mappings()]
            if rows and table.name != "alembic_version":
                new.execute(table.insert(), rows)
    source.dispose()
    target.dispose()


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_its_failures_are_listed_as_they_were(release, postgres):
    copy(release, url := postgres.new_database())
    listing = [sys.executable, "-m", "torchdissent", "list", "--json", "--db", url]
    listed = json.loads(subprocess.check_output(listing))
    for then, now in zip(json.loads((release / "list.json").read_text()), listed, strict=True):
        assert then.items() <= now.items()
