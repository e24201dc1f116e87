"""Fits a backend's table of costs to ONNX Runtime on this machine, and prints it as YAML."""

import argparse
import copy
import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml
from scipy.optimize import nnls

from bench.measure import print_setting
from bench.networks import FAMILIES, network
from harness import ort
from harness.arrays import Array, Feed, load_feed, save_feeds
from harness.binary import Qtool
from harness.graphs import uniform_feeds
from harness.paths import REPO

Row = dict[str, Any]

BACKEND = REPO / "configs/backends/onnxruntime.yaml"
ROUNDS = 5
# Each pass times every network again, so that no network meets only a slow spell.
PASSES = 2
# The share by which two timings of one model differ on a machine that has other work.
NOISE = 0.05
# A slow spell of the machine changes a network's times together, so they count for less than their ratios.
TIME_WEIGHT = 0.5
# Some work always comes with other work, so timings tell only the sum of their prices. A pull toward what a call and
# a pass over memory usually take, in nanoseconds, divides that sum, and keeps any one kind from seeming free.
USUAL = {"call": 2000, "output": 0.7}
PULL = 0.1
# Time does not depend on the weights' values, so whatever only improves them is left out.
QUICK = {"rounding": "nearest", "observer": "minmax", "bias_correction": False}


def recipes(model: onnx.ModelProto, draws: random.Random) -> dict[str, dict[str, Any]]:
    """Return by name the ways in which a network is quantized."""
    names = [node.name for node in model.graph.node]
    # Without reform, HardSwish and HardSigmoid stay as they are, and so get timed too.
    steps = {"equalize": False, "smooth": False, "reform": draws.random() < 0.65}

    def recipe(floats: Sequence[str] = (), integers: Sequence[str] = (), **default: object) -> dict[str, Any]:
        rules = [{"name": name, "float": name in floats} for name in (*floats, *integers)]
        return {"format": 1, "default": QUICK | default, "steps": steps, "rules": rules}

    first, length = draws.randrange(len(names)), draws.randint(1, len(names) // 2)
    weighted = [name for name in names if name.startswith(("Conv", "MatMul", "Gemm"))]
    found = {
        "static": recipe(),
        "part": recipe(names[max(first - length, 0) : first + 1]),
        "scattered": recipe(draws.sample(weighted, len(weighted) // 2)),
        "insisted": recipe(integers=draws.sample(names, len(names) * 3 // 4)),
    }
    if any(node.op_type == "MatMul" for node in model.graph.node) or names[0].startswith("Gemm"):
        found["dynamic"] = recipe(mode="dynamic")
        found["weight-only"] = recipe(mode="weight-only", weights={"bits": 8})
    if pools := [name for name in names if name.startswith("MaxPool")]:
        found["pools"] = recipe(draws.sample(weighted, len(weighted) // 2), pools)
    if draws.random() < 0.2:
        found["wide"] = recipe(activations={"bits": 16})
    return found


def write_variants(qtool: Qtool, seed: int, folder: Path) -> list[str]:
    """Write a network's sample, and for each recipe NAME.prepared.onnx and NAME.onnx. Return the names."""
    model, shape = network(seed)
    folder.mkdir(parents=True, exist_ok=True)
    source, data, stats = folder / "source", folder / "data", folder / "stats"
    onnx.save(model, source)
    save_feeds(data, uniform_feeds(np.random.default_rng(seed), 1, x=shape))
    variants = recipes(model, random.Random(seed))
    for name, recipe in variants.items():
        path, prepared = folder / f"{name}.yaml", folder / f"{name}.prepared.onnx"
        path.write_text(json.dumps(recipe))
        qtool("prepare", source, "--recipe", path, "-o", prepared)
        if "mode" in recipe["default"]:
            qtool("convert", prepared, "-o", folder / f"{name}.onnx")
        else:
            qtool("calibrate", prepared, "--data", data, "-o", stats)
            qtool("convert", prepared, "--stats", stats, "-o", folder / f"{name}.onnx")
    return list(variants)


def rounds(models: Sequence[Path], feed: Feed) -> Array:
    """Time the models in turn on one thread. Return nanoseconds, with a row for each round."""
    sessions = [ort.session(model, threads=1) for model in models]
    return np.array([[_quickest(session, feed) for session in sessions] for _ in range(ROUNDS)], float)


def _quickest(session: Any, feed: Feed) -> int:
    # The first runs after another model's find the caches cold, which matters most to the briefest.
    # In a virtual machine the thread's own clock can stand still for a run this brief.
    times: list[int] = []
    while len(times) < 2 or sum(times) < 1e6:
        start = time.perf_counter_ns()
        session.run(None, feed)
        times.append(time.perf_counter_ns() - start)
    return min(times)


def settled(times: Array) -> Array:
    """Return each model's time from the quieter half of the rounds.

    A shared core changes speed from moment to moment, so models are compared within a round, and not by their minima.
    """
    pace = np.exp(np.log(times).mean(axis=1))
    quiet = pace <= np.median(pace)
    return np.asarray(np.median(times[quiet] / pace[quiet, None], axis=0) * pace.min())


@dataclass(frozen=True)
class Timing:
    """One network in float and then in its other variants: a row of amounts of work, and a time, for each."""

    amounts: Array
    times: Array

    def errors(self, prices: Array) -> Array:
        """Return by what share each variant's predicted speed against float is off."""
        shares = self.amounts @ prices / self.times
        return np.asarray(shares[0] / shares[1:] - 1)


def amounts(terms: Path, rows: Sequence[Row], folder: Path, names: Sequence[str]) -> Array:
    """Return the work in the first variant's float form and in each variant, with a column for each price."""
    prepared = [folder / f"{name}.prepared.onnx" for name in names]
    command = [terms, BACKEND, folder / "data", *prepared]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | {"QTOOL_PROCESSOR": "plain"})
    found = [json.loads(line) for line in done.stdout.splitlines()]
    by_row = [found[0]["float"], *(variant["planned"] for variant in found)]
    # The last column is the call into the runtime, which is timed with the model and is no part of the table.
    return np.array([[work[i][unit] for i, unit in columns(rows)] + [1] for work in by_row])


def columns(rows: Sequence[Row]) -> list[tuple[int, str]]:
    """List the prices to fit: for each row, the units that its ns names."""
    return [(i, unit) for i, row in enumerate(rows) for unit in row.get("ns", {})]


def fit(rows: Sequence[Row], timings: Sequence[Timing]) -> Array:
    """Return the prices, none negative, with the least relative error in times and in their ratios to float."""
    shares = [timing.amounts / timing.times[:, None] for timing in timings]
    ratios = np.concatenate([share[1:] - share[0] for share in shares])
    times = np.concatenate(shares)
    pulls = np.diag([PULL / USUAL.get(unit, np.inf) for _, unit in columns(rows)] + [0])
    matrix = np.concatenate([ratios, TIME_WEIGHT * times, pulls])
    target = np.concatenate([np.zeros(len(ratios)), np.full(len(times), TIME_WEIGHT), PULL * pulls.any(axis=1)])
    norms = np.maximum(np.linalg.norm(matrix, axis=0), np.finfo(float).tiny)
    trust = np.ones(len(target))
    # Reweighting approaches a Huber loss, so that a disturbed timing moves little.
    for _ in range(5):
        prices = nnls(matrix / norms * trust[:, None], target * trust, maxiter=100 * len(norms))[0] / norms
        trust = np.sqrt(NOISE / np.maximum(np.abs(matrix @ prices - target), NOISE))
        trust[-len(pulls) :] = 1
    return np.asarray(prices)


def held_out_errors(rows: Sequence[Row], timings: Sequence[Timing]) -> Array:
    """Return the errors of each fifth of the networks under prices that were fitted to the rest."""
    errors: list[Array] = []
    for fold in range(5):
        prices = fit(rows, [timing for i, timing in enumerate(timings) if i % 5 != fold])
        errors += [timing.errors(prices) for timing in timings[fold::5]]
    return np.concatenate(errors)


def written(rows: Sequence[Row], prices: Array) -> list[str]:
    """Return the rows as lines of YAML, with the given prices."""
    priced = copy.deepcopy(rows)
    for (i, unit), price in zip(columns(rows), prices[:-1], strict=True):
        rounded = float(f"{price:.3g}")
        priced[i]["ns"][unit] = int(rounded) if rounded.is_integer() else rounded
    return ["- " + yaml.safe_dump(row, default_flow_style=True, sort_keys=False, width=1000).strip() for row in priced]


def measure(qtool: Qtool, rows: Sequence[Row], count: int, scratch: Path) -> list[Timing]:
    """Make, quantize and time count networks."""
    terms = scratch / "terms"
    subprocess.run(["go", "build", "-o", terms, "./internal/cost/terms"], cwd=REPO, check=True)
    folders = [scratch / str(seed) for seed in range(count)]
    variants = {folder: write_variants(qtool, seed, folder) for seed, folder in enumerate(folders)}
    times: dict[Path, list[Array]] = {folder: [] for folder in folders}
    for _ in range(PASSES):
        for folder, names in variants.items():
            models = [folder / f"{names[0]}.prepared.onnx", *(folder / f"{name}.onnx" for name in names)]
            times[folder].append(rounds(models, load_feed(folder / "data/0000.npz")))
    return [
        Timing(amounts(terms, rows, folder, names), settled(np.concatenate(times[folder])))
        for folder, names in variants.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.costs", description=__doc__)
    parser.add_argument("--networks", type=int, default=15 * len(FAMILIES), help="how many networks to time")
    args, qtool = parser.parse_args(), Qtool.build()
    if args.networks < len(FAMILIES):
        parser.error(f"--networks must be at least {len(FAMILIES)}, one of each family")
    # The rows of the table `plain` keep their conditions, and only their prices are fitted.
    rows = yaml.safe_load(BACKEND.read_text())["costs"]["tables"][0]["rows"]
    with tempfile.TemporaryDirectory() as scratch:
        timings = measure(qtool, rows, args.networks, Path(scratch))
    errors = np.abs(held_out_errors(rows, timings))
    print("# ", end="")
    print_setting(qtool)
    print(f"# Speeds of held-out networks are off by {np.median(errors):.1%} at the median;", end=" ")
    print(f"{np.mean(errors <= 0.1):.0%} are within a tenth.")
    print("costs:\n  tables:\n    - name: measured\n      rows:")
    for line in written(rows, fit(rows, timings)):
        print(" " * 8 + line)


if __name__ == "__main__":
    main()
