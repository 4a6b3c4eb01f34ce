"""The rule that decides when a source is too slow. It has no clock, thread or network.

A limit on each delay would let a source trail by just under it with every output. So delays are added up too.
"""

from typing import Literal

# An honest source trails the others by about this much, since it alone sends the outputs.
_USUAL_LAG = 0.002
# What it may trail beyond that, in all. On a busy machine every source trails, so this doubles with
# each swap, and the count of swaps halves after _MEMORY without one. The doublings are few,
# since a leader can make honest sources trail and then inherit them.
_LAG_IN_ALL = 0.2
_MOST_DOUBLINGS = 3
_MEMORY = 60.0
# The limit on one delay. It doubles only once every slot in turn has passed it, for then the network is to blame.
_LAG_AT_ONCE = 1.0
# The feed looks more often than this. A longer gap was this process's own pause.
_LONGEST_STEP = 0.15


class Pace:
    """How long one feed's sources have kept it waiting for outputs that f+1 others have."""

    def __init__(self, now: float) -> None:
        self._swaps, self._swapped_at = 0, now
        self._lags_in_a_row = 0
        self.begin()

    def begin(self) -> None:
        """Give a new source a clean account."""
        # The count that the source has to reach, how long that has been waited for, and all such waits together.
        self._owed, self._waited, self._lateness = 0, 0.0, 0.0
        self._waiting_since: float | None = None

    def watch(self, now: float, length: int, claimed: int, hindered: bool) -> None:
        """Go on timing the source, which has sent `length` outputs, unless it is `hindered` by the client itself."""
        if length >= self._owed:
            if self._owed > 0:
                self._lags_in_a_row = 0
            self._owed, self._waited = claimed if claimed > length else 0, 0.0
        self._waiting_since = now if self._owed > 0 and not hindered else None

    def charge(self, now: float) -> None:
        """Add the time since `watch`. What passes until the next `watch` is the client's own work."""
        if self._waiting_since is not None:
            before, self._waited = self._waited, self._waited + min(now - self._waiting_since, _LONGEST_STEP)
            # One long delay has its own limit, which must be able to grow on a slow link.
            self._lateness += max(min(self._waited, _LAG_AT_ONCE) - max(before, _USUAL_LAG), 0)
        self._waiting_since = None

    def judge(self, now: float, members: int) -> Literal["lagged", "dawdled"] | None:
        """Say why the source must be swapped: for one long delay, or for many short ones."""
        if now - self._swapped_at > _MEMORY:
            self._swaps, self._swapped_at = self._swaps // 2, now
        if self._waited > _LAG_AT_ONCE * 2 ** (self._lags_in_a_row // members):
            self._lags_in_a_row += 1
            return "lagged"
        if self._lateness > _LAG_IN_ALL * 2**self._swaps:
            self._swaps, self._swapped_at = min(self._swaps + 1, _MOST_DOUBLINGS), now
            return "lagged" if self._waited > _LAG_IN_ALL else "dawdled"
        return None
