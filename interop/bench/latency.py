"""How long models take in ONNX Runtime."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import ort
from harness.arrays import Feed
from harness.contest import Contest

ROUNDS = 15
ROUND_SECONDS = 0.5


def _seconds(session: Any, feed: Feed) -> float:
    """The thread's own clock leaves out the time that other programs take."""
    start = time.thread_time()
    session.run(None, feed)
    return time.thread_time() - start


def latencies(contest: Contest, models: Sequence[Path]) -> list[float]:
    """Time the models in turn on the same samples, one thread each, so that a slow spell hits all alike.

    Each sample counts with its quickest run. There are as many as the first model runs in ROUND_SECONDS.
    """
    sessions = [ort.session(model, exact=contest.exact, threads=1) for model in models]
    count, spent = 0, 0.0
    while count < len(contest.feeds) and (count < 2 or spent < ROUND_SECONDS):
        spent, count = spent + _seconds(sessions[0], contest.feeds[count]), count + 1
    rounds = [
        [[_seconds(session, feed) for feed in contest.feeds[:count]] for session in sessions] for _ in range(ROUNDS)
    ]
    return [statistics.fmean(map(min, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
