"""Time and memory of qtool's commands, beside ONNX Runtime's in the same run."""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.accuracy import HARD_MODELS
from bench.measure import Cost, Row, print_setting, print_table, process, ratio, seconds
from harness import graphs, ort, peers, zoo
from harness.arrays import Feed, save_feeds
from harness.binary import Qtool
from harness.paths import STATIC, cached


@dataclass(frozen=True)
class Workload:
    """A model with a number of samples."""

    name: str
    count: int
    split: str = "eval"
    samples: zoo.Samples | None = None
    """In place of the model's own."""

    def __str__(self) -> str:
        return f"{self.name}, {self.count}" + " x 128 tokens" * (self.samples is zoo.FULL_LENGTH_TEXT)

    @property
    def model(self) -> Path:
        return zoo.MODELS[self.name].path

    @property
    def source(self) -> zoo.Samples:
        return self.samples or zoo.MODELS[self.name].data

    def data(self, count: int | None = None) -> Path:
        folder = self.source.folder(self.split, count or self.count)
        # Reading it checks its length, and puts it in the page cache for whichever tool runs first.
        if sum(1 for path in folder.iterdir() if path.read_bytes()) != (count or self.count):
            raise ValueError(f"{folder} has too few samples")
        return folder


RESNET18 = Workload("resnet18", 125, "calib")
SENTENCES = Workload("minilm", 128, "calib")
RESNET50 = Workload("resnet50", 250)
MOBILENET = Workload("mobilenetv2", 250)
PASSAGES = Workload("minilm", 128, samples=zoo.FULL_LENGTH_TEXT)
MISSED = 3
"""The exit status for a target that is not met."""
HARD = [Workload(name, 125, "calib") for name in HARD_MODELS]


@dataclass(frozen=True)
class Bench:
    """Each public method prints one table."""

    qtool: Qtool
    scratch: Path
    models: Sequence[str] | None
    repeat: int

    def quantize(self) -> None:
        workloads = self._chosen(RESNET18, SENTENCES, RESNET50, MOBILENET, PASSAGES)
        self._race("Quantizing, as whole processes", "MinMax", "quantize_static, MinMax", workloads)

    def hard(self) -> None:
        self._race("Quantizing hard models, as whole processes", "NNCF", "NNCF", self._chosen(*HARD))

    def engine(self) -> None:
        def row(work: Workload) -> Row:
            ours, integer = self._throughput(work.model, work), self._throughput(self._quantized(work), work)
            feeds = work.source.feeds(work.split, work.count)
            theirs = max(_onnxruntime_throughput(work.model, feeds) for _ in range(self.repeat))
            return work, f"{ours:.1f}", f"{theirs:.1f}", ratio(ours, theirs), f"{integer:.1f}", ratio(integer, ours)

        headers = ["Model, samples", "qtool, float", "ONNX Runtime, float", "Ratio", "qtool, int8", "int8 to float"]
        workloads = self._chosen(Workload("resnet50", 100), MOBILENET, PASSAGES)
        print_table("Samples a second on all cores, after start-up", headers, map(row, workloads))

    def compare(self) -> None:
        def row(work: Workload) -> Row:
            calibrate, compare = self._calibrate_and_compare(work, work.count)
            return work, calibrate, compare, ratio(compare.seconds, calibrate.seconds)

        headers = ["Model, samples", "calibrate", "compare", "Time"]
        print_table("Comparing, in all three views", headers, map(row, self._chosen(RESNET18, MOBILENET, PASSAGES)))

    def samples(self) -> None:
        def costs(work: Workload, count: int) -> list[Cost]:
            quantize = self._qtool("quantize", work.model, "--data", work.data(count), "-o", self.scratch / "ours.onnx")
            return [*self._calibrate_and_compare(work, count), quantize]

        def rows(work: Workload) -> Iterator[Row]:
            few, many = costs(work, work.count // 10), costs(work, work.count)
            for command, small, large in zip(("calibrate", "compare", "quantize"), few, many, strict=True):
                yield work, command, *_growth(small, large)

        headers = ["Model, samples", "Command", "A tenth", "All", "Time", "Memory"]
        print_table("Ten times the samples", headers, (row for work in self._chosen(MOBILENET) for row in rows(work)))

    def growth(self) -> None:
        small = self._whole_commands(layers=10, samples=60)
        larger = {"100 layers": self._whole_commands(100, 60), "600 samples": self._whole_commands(10, 600)}
        rows = ((name, to, *_growth(small[name], costs[name])) for to, costs in larger.items() for name in small)
        headers = ["Command", "To", "10 layers, 60 samples", "Larger", "Time", "Memory"]
        print_table("Ten times the layers or the samples of a chain of convolutions", headers, rows)

    def nodes(self) -> None:
        few, many = self._prepare_and_convert(5000), self._prepare_and_convert(50000)
        rows = zip(("prepare", "convert"), few, many, strict=True)
        headers = ["Command", "5,000 nodes", "50,000 nodes", "Time", "Memory"]
        print_table("Ten times the nodes", headers, ((name, *_growth(small, large)) for name, small, large in rows))

    def memory(self) -> None:
        rng = np.random.default_rng(0)
        model, prepared = cached("models/large-image.onnx", _three_convolutions), self.scratch / "prepared.onnx"
        images = "--data", save_feeds(self.scratch / "images", graphs.uniform_feeds(rng, 4, x=(1, 3, 1280, 1280)))
        self.qtool("prepare", model, "-o", prepared)

        def run(name: str, *flags: object) -> tuple[list[Cost], list[bytes]]:
            stats, result, report = (self.scratch / f"{name}.{suffix}" for suffix in ("stats", "onnx", "json"))
            costs = [
                self._qtool("calibrate", prepared, *images, *flags, "-o", stats),
                self._qtool("quantize", model, *images, *flags, "-o", result),
                self._qtool("compare", model, result, *images, *flags, "--json", report),
            ]
            return costs, [path.read_bytes() for path in (stats, result, report)]

        (free, wanted), (held, got) = run("free"), run("held", "--jobs", 16, "--max-memory", "1GiB")
        rows = zip(("calibrate", "quantize", "compare"), free, held, wanted, got, strict=True)
        print_table(
            "Three convolutions on 1280x1280 images",
            ["Command", "By default", "To calibrate", "--jobs 16 --max-memory 1GiB", "Same bytes"],
            ((name, a, ratio(a.mebibytes, free[0].mebibytes), b, x == y) for name, a, b, x, y in rows),
        )

        text, dynamic = Workload("smollm2", 2), self.scratch / "dynamic.onnx"
        self.qtool("quantize", text.model, "--recipe", "dynamic", "-o", dynamic)
        cost = self._qtool("compare", text.model, dynamic, "--data", text.data())
        print_table("A language model at 256 tokens", ["Model, samples", "compare"], [(text, cost)])

    def _race(self, title: str, method: str, peer: str, workloads: Sequence[Workload]) -> None:
        def row(work: Workload) -> Row:
            # The peer's pre-processing is not charged to it.
            clean = cached(f"peers/clean/{work.name}.onnx", lambda path: peers.pre_process(work.model, path))
            output = self.scratch / "peer.onnx"
            theirs = self._best(sys.executable, "-m", "harness.peers", method, clean, work.data(), output)
            ours = self._qtool("quantize", work.model, "--data", work.data(), "-o", self.scratch / "ours.onnx")
            return work, ours, theirs, ratio(theirs.seconds, ours.seconds), ratio(ours.mebibytes, theirs.mebibytes)

        print_table(title, ["Model, samples", "qtool quantize", peer, "Speed-up", "Memory"], map(row, workloads))

    def _whole_commands(self, layers: int, samples: int) -> dict[str, Cost]:
        rng, result = np.random.default_rng(0), self.scratch / "ours.onnx"
        model = cached(f"models/convolutions-{layers}.onnx", lambda path: _convolution_chain(layers, path))
        feeds = graphs.uniform_feeds(rng, samples, x0=(1, 32, 16, 16))
        data = "--data", save_feeds(self.scratch / f"data-{layers}-{samples}", feeds)
        # A result that is good enough spares stages, which a short chain would do and a long one not.
        unmet = "--min-sqnr", 90
        return {
            "quantize": self._qtool("quantize", model, *data, "-o", result),
            "compare": self._qtool("compare", model, result, *data, *unmet, status=MISSED),
            "tune": self._qtool("tune", model, *data, *unmet, "--time-budget", "1h", "-o", result, status=MISSED),
        }

    def _chosen(self, *workloads: Workload) -> list[Workload]:
        return [work for work in workloads if not self.models or work.name in self.models]

    def _best(self, *command: object, status: int = 0) -> Cost:
        return min((process(*command, status=status) for _ in range(self.repeat)), key=lambda cost: cost.seconds)

    def _qtool(self, *arguments: object, status: int = 0) -> Cost:
        return self._best(self.qtool.path, *arguments, status=status)

    def _quantized(self, work: Workload) -> Path:
        output = self.scratch / f"{work.name}.int8.onnx"
        if not output.exists():
            self.qtool("quantize", work.model, "--data", work.data(8), *STATIC, "-o", output)
        return output

    def _throughput(self, model: Path, work: Workload) -> float:
        """A short run's time is taken off, since loading is not in ONNX Runtime's figure either."""
        counts = (2 * ort.CORES, work.count)
        short, long = (self._qtool("run", model, "--data", work.data(n), "-o", self.scratch / "y.npz") for n in counts)
        return (counts[1] - counts[0]) / (long.seconds - short.seconds)

    def _calibrate_and_compare(self, work: Workload, count: int) -> tuple[Cost, Cost]:
        prepared, data = self.scratch / "prepared.onnx", ("--data", work.data(count))
        self.qtool("prepare", work.model, "--data", work.data(8), *STATIC, "-o", prepared)
        calibrate = self._qtool("calibrate", prepared, *data, "-o", self.scratch / "stats")
        return calibrate, self._qtool("compare", work.model, self._quantized(work), *data)

    def _prepare_and_convert(self, nodes: int) -> tuple[Cost, Cost]:
        rng = np.random.default_rng(0)
        model = cached(f"models/residual-{nodes}.onnx", lambda path: _residual_chain(nodes, path))
        data = save_feeds(self.scratch / f"data-{nodes}", graphs.uniform_feeds(rng, 2, x0=(1, 16, 4, 4)))
        prepared, stats = self.scratch / "prepared.onnx", self.scratch / "stats"
        prepare = self._qtool("prepare", model, "-o", prepared)
        self.qtool("calibrate", prepared, "--data", data, "-o", stats)
        return prepare, self._qtool("convert", prepared, "--stats", stats, "-o", self.scratch / "ours.onnx")


def _growth(small: Cost, large: Cost) -> Row:
    return small, large, ratio(large.seconds, small.seconds), ratio(large.mebibytes, small.mebibytes)


def _onnxruntime_throughput(model: Path, feeds: Sequence[Feed]) -> float:
    """Return the better of all cores on each sample and one sample on each core."""

    def measure(threads: int) -> float:
        session = ort.session(model, threads=threads)
        with ThreadPoolExecutor(ort.CORES // threads) as pool:

            def run(batch: Sequence[Feed]) -> None:
                list(pool.map(lambda feed: session.run(None, feed), batch))

            run(feeds[: 2 * ort.CORES])
            return len(feeds) / seconds(lambda: run(feeds))

    return max(measure(1), measure(ort.CORES))


def _residual_chain(nodes: int, path: Path) -> None:
    """Write blocks of Conv, BatchNormalization, Add and Relu, with weights small enough that values stay finite."""
    rng, blocks = np.random.default_rng(0), nodes // 4
    body = "".join(
        f"""c{i} = Conv(x{i}, w{i}) n{i} = BatchNormalization(c{i}, ones, zeros, zeros, ones)
            s{i} = Add(n{i}, x{i}) x{i + 1} = Relu(s{i}) """
        for i in range(blocks)
    )
    constants = {f"w{i}": graphs.weights(rng, 16, 16, 1, 1) / 200 for i in range(blocks)}
    text = f"g (float[1, 16, 4, 4] x0) => (float[1, 16, 4, 4] x{blocks}) {{ {body} }}"
    graphs.save(graphs.parse(text, opset=17, ir_version=8, ones=np.ones(16), zeros=np.zeros(16), **constants), path)


def _convolution_chain(layers: int, path: Path) -> None:
    """Write residual blocks of one 3x3 convolution each, whose values neither die out nor grow without bound."""
    rng = np.random.default_rng(0)
    body = "".join(
        f"c{i} = Conv<pads = [1, 1, 1, 1]>(x{i}, w{i}) s{i} = Add(c{i}, x{i}) x{i + 1} = Relu(s{i}) "
        for i in range(layers)
    )
    constants = {f"w{i}": rng.normal(0, 0.02 / np.sqrt(layers), (32, 32, 3, 3)) for i in range(layers)}
    text = f"g (float[1, 32, 16, 16] x0) => (float[1, 32, 16, 16] x{layers}) {{ {body} }}"
    graphs.save(graphs.parse(text, opset=17, ir_version=8, **constants), path)


def _three_convolutions(path: Path) -> None:
    rng = np.random.default_rng(0)
    constants = {f"w{i}": graphs.weights(rng, 16, channels, 3, 3) for i, channels in enumerate((3, 16, 16))}
    text = """g (float[1, 3, 1280, 1280] x) => (float[1, 16, 1280, 1280] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w0) b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1]>(b, w1) d = Relu(c)
        y = Conv<pads = [1, 1, 1, 1]>(d, w2) }"""
    graphs.save(graphs.parse(text, opset=17, ir_version=8, **constants), path)


def main() -> None:
    sections = ["quantize", "hard", "engine", "compare", "samples", "growth", "nodes", "memory"]
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--models", nargs="+", choices=["resnet18", "resnet50", "mobilenetv2", "minilm", *HARD_MODELS])
    parser.add_argument("--repeat", type=int, default=1, help="keep the quickest of this many runs")
    options = parser.parse_args()

    qtool = Qtool.build()
    print_setting(qtool)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(qtool, Path(scratch), options.models, options.repeat)
        for section in options.sections:
            getattr(bench, section)()


if __name__ == "__main__":
    main()
