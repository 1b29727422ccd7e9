"""Builds the --db option of a command that is printed for the user to copy."""

import os
import shlex

from sqlalchemy import Engine

from service.cli.options import DEFAULT_DB
from service.store.database import shown


def db_option(db: str, engine: Engine) -> str:
    """Return ` --db NAME` without any password, or nothing for the default database."""
    is_default = db == os.environ.get("DISSENT_DB", DEFAULT_DB)
    return "" if is_default else f" --db {shlex.quote(shown(engine.url))}"
