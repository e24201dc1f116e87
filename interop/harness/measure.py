"""What `qtool verify` reports, measured through ONNX Runtime's Python API.

It is a script, so that either environment can run it: measure.py REFERENCE CANDIDATE FOLDER prints JSON.
"""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

TURNS, RUNS_IN_TURN, TIMED_SAMPLES = 8, 3, 4


def _session(path: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _sqnrs(sessions: list[Any], feeds: list[Any]) -> dict[str, float]:
    names = [output.name for output in sessions[0].get_outputs()]
    signal, noise = np.zeros(len(names)), np.zeros(len(names))
    for feed in feeds:
        wanted, got = (session.run(names, feed) for session in sessions)
        signal += [np.sum(np.square(a, dtype=np.float64)) for a in wanted]
        noise += [np.sum(np.square(a - b, dtype=np.float64)) for a, b in zip(wanted, got, strict=True)]
    return {name: 10 * math.log10(s / n) for name, s, n in zip(names, signal, noise, strict=True) if n}


def _speedup(sessions: list[Any], feeds: list[Any]) -> float:
    fastest = np.full((len(sessions), len(feeds)), np.inf)
    for _ in range(TURNS):
        for i, j in np.ndindex(fastest.shape):
            for _ in range(RUNS_IN_TURN):
                start = time.perf_counter()
                sessions[i].run(None, feeds[j])
                fastest[i, j] = min(fastest[i, j], time.perf_counter() - start)
    return float(fastest[0].sum() / fastest[1].sum())


if __name__ == "__main__":
    opened = [_session(path) for path in sys.argv[1:3]]
    samples = [dict(np.load(path)) for path in sorted(Path(sys.argv[3]).iterdir())]
    found = {"sqnr_db": _sqnrs(opened, samples), "speedup": _speedup(opened, samples[:TIMED_SAMPLES])}
    print(json.dumps({"version": onnxruntime.__version__, **found}))
