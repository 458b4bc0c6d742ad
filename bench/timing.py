"""How a call is timed."""

import statistics
import time
from collections.abc import Callable, Sequence


def seconds(call: Callable[[], object], pause: float = 0.1, budget: float = 0.06) -> float:
    """The median of a burst of calls, once other contestants' threads have stopped spinning."""
    time.sleep(pause)
    call()
    samples, deadline = [], time.perf_counter() + budget
    while (start := time.perf_counter()) < deadline:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def best_of_three(calls: Sequence[Callable[[], object]]) -> list[float]:
    """The calls take turns, so that a noisy moment does not fall on one of them alone."""
    return [
        min(bursts) for bursts in zip(*([seconds(call) for call in calls] for _ in range(3)), strict=True)
    ]
