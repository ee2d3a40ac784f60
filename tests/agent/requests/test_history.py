import random

import pytest

from batchyard.agent.requests.history import History
from batchyard.model.protocol.readings import MOST_INTERVALS, Interval


def test_a_long_history_stays_small_and_keeps_its_cpu_time_and_its_peaks():
    rng, history, samples, end = random.Random(1), History(), [], 0.5
    for _ in range(20_000):
        start, end = end, end + rng.choice([0.1, 1.01, 1.01, 7])
        samples.append(
            Interval(start, end, rng.uniform(0, 8), rng.randrange(2**40), rng.random(), rng.randrange(2**40))
        )
        history.add(samples[-1])
        assert len(history.intervals) <= MOST_INTERVALS
    kept = history.intervals

    def total(intervals, rate):
        return sum(getattr(each, rate) * (each.end - each.start) for each in intervals)

    assert len(kept) >= MOST_INTERVALS // 2
    assert [each.start for each in kept] + [end] == [0.5] + [each.end for each in kept]
    assert max(each.end - each.start for each in kept) < 3 * end / MOST_INTERVALS
    for rate in ("cores", "gpu_busy"):
        assert total(kept, rate) == pytest.approx(total(samples, rate))
    for size in ("memory", "gpu_memory"):
        assert max(getattr(each, size) for each in kept) == max(getattr(each, size) for each in samples)


def test_a_missing_gpu_figure_does_not_count_as_zero():
    history = History()
    for interval in (Interval(0, 0.2, 1, 5), Interval(0.2, 0.4, 1, 5, 0.8, 7), Interval(0.4, 1.4, 1, 5)):
        history.add(interval)
    assert [(each.gpu_busy, each.gpu_memory) for each in history.intervals] == [(0.8, 7), (None, None)]
