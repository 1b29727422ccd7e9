"""The orders in which failures can be listed. The command line imports this without SQLAlchemy."""

from enum import StrEnum


class Sort(StrEnum):
    PRIORITY = "priority"  # the highest first, and then the newest
    NEWEST = "newest"
    SEEN = "seen"  # the most occurrences first, and then the newest
