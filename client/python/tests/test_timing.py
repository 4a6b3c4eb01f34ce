"""The rules for freshness and for a source's pace, on a clock that the tests turn."""

import pytest

from tocsin._freshness import Freshness
from tocsin._pace import Pace


class Echoing:
    """A feed of four slots that goes stale after three seconds."""

    def __init__(self):
        self.now, self.freshness = 0, Freshness(3, b"", 0)
        self.freshness.begin(4)

    def stale_after(self, seconds, counts, released=0, replaying=(), sending=None):
        for _ in range(seconds):
            self.now += 1
            self.freshness.add_nonce(bytes([self.now]), self.now)
            for slot, count in counts.items():
                self.freshness.hear(slot, self.freshness.nonce, count, slot in replaying)
            self.freshness.judge(self.now, released, sending)
        return self.freshness.stale


QUIET = {1: 0, 2: 0, 3: 0}


def test_it_takes_a_quorum_of_recent_echoes():
    feed = Echoing()
    assert not feed.stale_after(9, QUIET)
    assert not feed.stale_after(3, {1: 0, 2: 0})
    feed.freshness.hear(3, b"never sent", 0, False)
    feed.freshness.hear(4, bytes([1]), 0, False)
    assert feed.stale_after(1, {1: 0, 2: 0})
    assert not feed.stale_after(1, QUIET)


def test_the_one_broker_that_knows_more_does_not_help_a_feed_to_look_quiet():
    feed, one_ahead = Echoing(), QUIET | {3: 1}
    assert feed.stale_after(4, one_ahead)
    feed.freshness.begin(4)
    assert feed.stale_after(1, one_ahead)
    assert not feed.stale_after(1, {}, released=1)


def test_later_outputs_do_not_hold_up_an_echo():
    feed = Echoing()
    assert feed.stale_after(4, {})
    for slot in QUIET:
        for count in (0, 5):
            feed.freshness.hear(slot, feed.freshness.nonce, count, False)
    assert not feed.stale_after(1, {})


@pytest.mark.parametrize(
    "catching_up", [{"counts": QUIET, "replaying": {3}}, {"counts": {2: 9, 3: 9}, "sending": 1}], ids=str
)
def test_catching_up_makes_a_feed_neither_stale_nor_fresh(catching_up):
    feed = Echoing()
    assert not feed.stale_after(9, **catching_up)
    assert feed.stale_after(4, {})
    assert feed.stale_after(9, **catching_up)
    assert feed.freshness.silence(feed.now) == 0


def test_a_change_of_source_during_a_replay_does_not_make_a_feed_stale():
    feed = Echoing()
    assert not feed.stale_after(9, QUIET, replaying=QUIET)
    feed.freshness.begin(4)
    assert not feed.stale_after(3, {})
    assert feed.stale_after(1, {})


def test_a_liar_that_says_it_replays_is_no_quorum():
    assert Echoing().stale_after(4, {1: 0, 2: 0, 3: 1}, replaying={1})


def test_a_slow_reader_makes_a_feed_neither_stale_nor_fresh():
    feed = Echoing()
    feed.freshness.excuse(4)
    assert not feed.stale_after(7, {})
    assert feed.stale_after(1, {})
    feed.freshness.excuse(8)
    assert feed.stale_after(1, {})


def swap(pace, delay, now=0.0, hindered=False):
    """Have a new source trail with each output. Return why it is swapped and after how long, or None after a minute."""
    pace.begin()
    waited, count, steps = 0.0, 0, round(delay * 1000)
    while waited < 60:
        for _ in range(steps):
            pace.watch(now + waited, count, count + 1, hindered)
            waited += 0.001
            pace.charge(now + waited)
            if verdict := pace.judge(now + waited, 4):
                return verdict, pytest.approx(waited, abs=0.015)
        count += 1
    return None


def test_short_delays_add_up_and_usual_ones_do_not():
    assert swap(Pace(0), 0.01) == ("dawdled", 0.25)
    assert swap(Pace(0), 5) == ("lagged", 0.2)
    assert swap(Pace(0), 0.002) is None
    assert swap(Pace(0), 5, hindered=True) is None


def test_the_allowance_grows_on_a_busy_machine_and_shrinks_again():
    pace = Pace(0)
    assert [swap(pace, 0.01)[1] for _ in range(6)] == [0.25, 0.5, 1, 2, 2, 2]
    assert [swap(pace, 5) for _ in range(5)] == [("lagged", 1)] * 4 + [("lagged", 2)]
    assert swap(pace, 0.01, now=70) == ("dawdled", 0.5)


def test_the_clients_own_pause_is_not_the_sources_fault():
    pace = Pace(0)
    pace.watch(0, 0, 1, hindered=False)
    pace.charge(30)
    assert pace.judge(30, 4) is None
