import pytest

from mrcnn_fpn.training import schedule as module
from mrcnn_fpn.training.schedule import RunState, Schedule


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now


def simulate(monkeypatch, state, minutes, until=float("inf")):
    """Steps of a second after 20 s of start-up, validating for as long as is allowed."""
    clock = Clock()
    monkeypatch.setattr(module, "time", clock)
    schedule = Schedule(state, None, minutes, None, started=0.0)
    schedule.reserve = schedule.last_validation
    clock.now, factors = 20.0, []
    while not schedule.is_over and clock.now < until:
        factors.append(schedule.factor)
        clock.now += 1
        schedule.tick()
        if schedule.epoch_is_over:
            state.epoch += 1
            spent = schedule.validation_allowance(schedule.is_over)
            clock.now, state.validation_seconds = (
                clock.now + spent,
                state.validation_seconds + spent,
            )
            schedule.resume_clock()
    return clock.now, factors


@pytest.mark.parametrize("minutes", [1, 10, 240])
def test_minutes_cover_the_whole_call_and_validation_takes_under_a_tenth(monkeypatch, minutes):
    state = RunState()
    took, factors = simulate(monkeypatch, state, minutes)
    assert took == pytest.approx(minutes * 60, abs=1)
    assert 0 < state.validation_seconds < minutes * 6
    assert max(factors) > 0.95
    assert factors[-1] < 0.01


def test_a_resumed_run_gets_the_time_that_was_left(monkeypatch):
    state = RunState()
    first, before = simulate(monkeypatch, state, 10, until=250)
    second, after = simulate(monkeypatch, state, 10)
    assert first + second == pytest.approx(600, abs=1)
    assert after[0] == pytest.approx(before[-1], abs=0.01)
