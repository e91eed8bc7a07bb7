"""Schedules between 0 and 1, for the losses' weights and the learning rate."""

import math


def ramp_up(step: float, length: float) -> float:
    """``exp(-5 (1 - t)^2)`` as t goes from 0 to 1 over the first `length` steps, and then 1.

    >>> round(ramp_up(0, 100), 3), ramp_up(100, 100)
    (0.007, 1.0)
    """
    return math.exp(-5 * (1 - max(step, 0) / length) ** 2) if step < length else 1.0


def ramp_down(step: float, length: float, total: float) -> float:
    """1, and then ``exp(-12.5 t^2)`` as t goes from 0 to 1 over the last `length` of `total` steps.

    >>> ramp_down(900, 100, total=1000), round(ramp_down(950, 100, total=1000), 3)
    (1.0, 0.044)
    """
    into = min(step, total) - (total - length)
    return math.exp(-12.5 * (into / length) ** 2) if into > 0 else 1.0
