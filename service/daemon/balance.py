"""Divides one backend's time between searching and filing.

A suspect is filed at once if that pays at least as well, for each second, as the campaign has
lately been paid. The others wait. As the search runs dry, the bar falls until all are filed.
"""

from dataclasses import dataclass

from fuzzer.yields import fading

_MOST_FILING = 3  # seconds for each second of searching
# A campaign starts as if it had already filed these, so that its first finds do not set the bar.
_PRIOR_SUSPECTS, _PRIOR_SECONDS, _PRIOR_WORTH = 3, 30.0, 1.0


@dataclass
class Balance:
    """Each total fades with time."""

    searching: float = 0  # seconds
    filing: float = 0  # seconds, which include retests
    suspects: float = 0  # that were filed
    worth: float = 0  # of the new failures

    def add(
        self, searching: float = 0, filing: float = 0, suspects: int = 0, worth: float = 0
    ) -> None:
        factor = fading(searching + filing)
        self.searching = factor * self.searching + searching
        self.filing = factor * self.filing + filing
        self.suspects = factor * self.suspects + suspects
        self.worth = factor * self.worth + worth

    @property
    def may_file(self) -> bool:
        return self.filing < _MOST_FILING * self.searching

    @property
    def bar(self) -> float:
        """The worth that the campaign gains, on average, in the time that one suspect takes."""
        filing = self.filing + _PRIOR_SECONDS
        rate = (self.worth + _PRIOR_WORTH) / (self.searching + filing)
        return rate * filing / (self.suspects + _PRIOR_SUSPECTS)
