"""The orders in which failures can be listed. The command line imports this without SQLAlchemy."""

from enum import StrEnum


class Sort(StrEnum):
    # The highest first, then what more architectures meet, and then the oldest.
    PRIORITY = "priority"
    NEWEST = "newest"
    SEEN = "seen"  # the most occurrences first, and then the newest
