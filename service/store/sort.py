"""The orders in which failures can be listed. The command line imports this without SQLAlchemy."""

from enum import StrEnum


class Sort(StrEnum):
    # The highest first, and then the oldest, since a campaign tries the plainest calls first.
    PRIORITY = "priority"
    NEWEST = "newest"
    SEEN = "seen"  # the most occurrences first, and then the newest
