"""The HTML reports of compare and tune, used in a headless browser as a reader would."""

import base64
import io
import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from harness import arrays, browser, graphs
from harness.browser import PHONE, WIDE, opened
from harness.paths import REPO, STATIC

HOSTILE = '</script><img src="x" onerror="console.error(1)">&#%'
BLOCKS, WIDTH, OUTLIER = 24, 16, 5
ROWS, NAMES, SELECTED = "#layers tbody tr", "#layers tbody a", "#detail h3"


def dense(block):
    return f"/encoder/layer.{block}/attention/output/dense/MatMul"


CULPRIT = dense(0)
# The clipped side branch has the worst error of its own, and almost none of it reaches the output.
RECIPE = f"""default: {{mode: static, observer: minmax}}
steps: {{choose: false, equalize: false, smooth: false}}
rules:
  - {{name: "{CULPRIT}", observer: percentile, percentile: 85}}
  - {{name: side, observer: percentile, percentile: 55}}
"""


@dataclass
class Case:
    """A page with the JSON of the same run."""

    page: Path
    report: dict

    def layer(self, name):
        return next(layer for layer in self.report["layers"] if layer["name"] == name)


def compared(qtool, folder, *flags, candidate="q.onnx"):
    page = folder / "report.html"
    return Case(page, qtool.json("compare", folder / "m.onnx", folder / candidate, *flags, "--html", page))


def at(layer):
    return f"#layer={quote(layer, safe='')}"


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as started:
        yield started


@pytest.fixture(scope="module")
def chain(qtool, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("chain"), np.random.default_rng(0)
    body = " ".join(f"p{i} = MatMul(v{i}, w{i}) s{i} = Add(p{i}, bias) v{i + 1} = Relu(s{i})" for i in range(BLOCKS))
    side = "copy = Neg(v1) side = MatMul(copy, faint)"
    model = graphs.parse(
        f"g (float[32,{WIDTH}] v0) => (float[32,{WIDTH}] y) {{ {body} {side} y = Add(v{BLOCKS}, side) }}",
        **{f"w{i}": np.eye(WIDTH) + 0.03 * rng.normal(size=(WIDTH, WIDTH)) for i in range(BLOCKS)},
        faint=rng.normal(size=(WIDTH, WIDTH)) * 1e-4,
        bias=rng.normal(size=WIDTH) * 0.01,
    )
    for i in range(BLOCKS):
        model.graph.node[3 * i].name = dense(i)
        model.graph.node[3 * i + 1].name = f"/encoder/layer.{i}/attention/output/dense/Add"
        model.graph.node[3 * i + 2].name = f"/encoder/layer.{i}/Relu"
    model.graph.node[3 * 20].name = HOSTILE
    feeds = graphs.uniform_feeds(rng, 12, v0=(32, WIDTH))
    for feed in feeds:
        feed["v0"][:, OUTLIER] *= 5
    data = arrays.save_feeds(folder / "data", feeds)
    (folder / "mine.yaml").write_text(RECIPE)
    flags = ("--data", data, "--recipe", folder / "mine.yaml")
    qtool("quantize", graphs.save(model, folder / "m.onnx"), *flags, "-o", folder / "q.onnx")
    return compared(qtool, folder, *flags)


@pytest.fixture
def page(chromium, chain):
    with opened(chromium, chain.page) as page:
        yield page


@pytest.fixture(scope="module")
def padded(qtool, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("padded"), np.random.default_rng(0)
    words = ["[PAD]", "[UNK]", "red", "green", "blue"]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    table = rng.normal(size=(len(words), 16))
    table[0] *= 0.02
    model = graphs.parse(
        """g (int64[1,12] input_ids, int64[1,12] attention_mask) => (float[1,12,16] y) {
        e = Gather(table, input_ids) h = MatMul(e, w) y = Tanh(h) }""",
        table=table,
        w=graphs.weights(rng, 16, 16),
    )
    (folder / "lines.txt").write_text(f"red green\nblue\ngreen {HOSTILE}\nred red blue\n")
    flags = ("--data", folder / "lines.txt")
    qtool("quantize", graphs.save(model, folder / "m.onnx"), *flags, *STATIC, "-o", folder / "q.onnx")
    return compared(qtool, folder, *flags)


@pytest.fixture(scope="module")
def tuned(qtool, chain):
    folder = chain.page.parent
    (folder / "static.yaml").write_text("default: {mode: static}\nsteps: {choose: false}\n")
    flags = ("--data", folder / "data", "--recipe", folder / "static.yaml", "--min-sqnr", 36)
    page = folder / "tune.html"
    done = qtool("tune", folder / "m.onnx", *flags, "-o", folder / "t.onnx", "--html", page, "--json", "-", status=None)
    assert done.returncode in (0, 3), done.stderr
    return Case(page, json.loads(done.stdout))


def test_it_opens_with_the_verdict_the_culprits_and_the_remedy(page, chain):
    layers = chain.report["layers"]
    noisiest = min(layers, key=lambda layer: layer["local_sqnr_db"])
    culprit = max(layers, key=lambda layer: layer["output_share"])
    assert noisiest["name"] == "side"
    assert noisiest["output_share"] < 0.005
    assert re.match(rf"(Poor|Fair): .* {chain.report['outputs'][0]['sqnr_db']:.1f} dB", page.inner_text("h1"))
    named = page.locator("#culprits a").all_inner_texts()
    assert named[0] == page.inner_text(SELECTED) == culprit["name"]
    assert "side" not in named
    for answer in ("h1", "#culprits a", "#advice", "dfn:text('SQNR')"):
        box = page.locator(answer).first.bounding_box()
        assert box["y"] + box["height"] < page.viewport_size["height"]
    for term in ("Error", "Own", "Weight", "So far"):
        assert page.locator(f"dt:text-is('{term}') + dd").is_visible()


def test_keys_are_not_trapped(page):
    def focused(selector):
        return page.evaluate("s => document.activeElement.matches(s)", selector)

    names = page.locator(NAMES).all_inner_texts()
    page.locator(NAMES).first.focus()
    page.keyboard.press("ArrowDown")
    assert page.inner_text(SELECTED) == page.inner_text(":focus") == names[1]
    page.evaluate("getSelection().selectAllChildren(document.activeElement)")
    page.keyboard.press("Control+C")
    assert browser.clipboard(page).strip() == names[1]
    page.keyboard.press("End")
    assert page.inner_text(SELECTED) == names[-1]
    page.keyboard.press("Tab")
    assert focused("#detail a")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    assert focused("#layers th button")


def test_the_address_holds_the_view_and_back_undoes_it(chromium, page, chain):
    def view(page):
        return page.inner_text(SELECTED), page.input_value("#filter"), page.locator(NAMES).all_inner_texts()

    views = [view(page)]
    page.locator("#filter").press_sequentially("matmul")
    views.append(view(page))
    page.click("#layers th >> text=Own")
    views.append(view(page))
    page.locator(NAMES, has_text="onerror").click()
    assert view(page)[0] == HOSTILE
    assert page.locator("img").count() == 0
    with opened(chromium, chain.page, "#" + page.url.split("#")[1]) as sent:
        assert view(sent) == view(page)
        assert 0 <= sent.locator(SELECTED).bounding_box()["y"] < sent.viewport_size["height"]
        assert sent.inner_text("tr.picked a") == HOSTILE
    for earlier in reversed(views):
        page.go_back()
        assert view(page) == earlier


def test_a_range_says_which_value_it_is_of(qtool, chromium, rng, tmp_path):
    def model(name, body):
        graph = f"g (float[8,8] x) => (float[8,8] y) {{ {body} y = MatMul(t, w) }}"
        constants = {"w": np.eye(8), "ten": 10.0, "fine": 0.01, "coarse": 0.1, "zero": np.int8(0)}
        graphs.save(graphs.parse(graph, **constants), tmp_path / name)

    model("m.onnx", "t = Mul(x, ten)")
    model(
        "q.onnx",
        """xq = QuantizeLinear(x, fine, zero) xd = DequantizeLinear(xq, fine, zero) scaled = Mul(xd, ten)
        tq = QuantizeLinear(scaled, coarse, zero) t = DequantizeLinear(tq, coarse, zero)""",
    )
    data = arrays.save_feeds(tmp_path / "data", graphs.uniform_feeds(rng, 2, x=(8, 8)))
    with opened(chromium, compared(qtool, tmp_path, "--data", data, "--ignore", "Mul", "--no-advice").page) as page:
        ranges = page.locator("#detail h4", has_text="Range")
        assert ranges.all_inner_texts() == [
            "Range of its input: -1.28 to 1.27 in int8",
            "Range of a value inside it: -12.8 to 12.7 in int8",
        ]
        assert page.inner_text("h4:text('its input') + p").startswith("x runs from -0.99")
        assert page.locator("#detail svg.histogram .range").count() == 2


def test_both_figures_of_a_padded_output_have_labels(chromium, padded):
    output = padded.report["outputs"][0]
    without, including = (f"{output[key]:.1f} dB" for key in ("unpadded_sqnr_db", "sqnr_db"))
    assert without != including
    with opened(chromium, padded.page) as page:
        row = dict(zip(*(page.locator(f"#outputs {cell}").all_inner_texts() for cell in ("th", "td")), strict=True))
        assert (row["SQNR without padding"], row["With padding"]) == (without, including)
        assert without in page.inner_text("h1")
        assert "The verdict goes by the figure without padding" in page.inner_text("#quality")


def test_the_filter_takes_whole_numbers_and_fused_nodes(page):
    for words, want in {
        "layer.1": [dense(1)],
        "encoder/layer.2": [dense(2)],
        "ayer.1 MatMul": [dense(1)],
        "/encoder/layer.3/attention/output/dense/Add": [dense(3)],
        "nothing(": [],
    }.items():
        page.fill("#filter", words)
        assert page.locator(NAMES).all_inner_texts() == want
    page.locator("#modules a").get_by_text("encoder", exact=True).click()
    assert sorted(page.locator(NAMES).all_inner_texts()) == sorted(dense(i) for i in range(BLOCKS) if i != 20)


def test_the_chart_follows_and_the_table_starts_at_its_top(page, chain):
    def first_in_chart():
        page.locator("#depth svg").click(position={"x": 55, "y": 50})
        return page.inner_text(SELECTED)

    def scrolled_after(action):
        box = page.locator(".scroll:has(#layers)")
        assert box.evaluate("box => { box.scrollTop = 9999; return box.scrollTop }") > 0
        action()
        return box.evaluate("box => box.scrollTop")

    assert first_in_chart() == dense(0)
    for pick in (min, max):
        assert scrolled_after(lambda: page.click("#layers th >> text=Own")) == 0
        want = pick(chain.report["layers"], key=lambda layer: layer["local_sqnr_db"])["name"]
        assert page.locator(NAMES).first.inner_text() == first_in_chart() == want
    assert scrolled_after(lambda: page.fill("#filter", "encoder")) == 0
    page.fill("#filter", "layer.12")
    assert page.get_attribute("#depth .dots.own", "d").count("M") == 1
    assert first_in_chart() == dense(12)


def test_names_and_details_can_be_read_on_a_phone(chromium, chain):
    with opened(chromium, chain.page, width=PHONE) as page:
        link = page.locator(NAMES, has_text=dense(3))
        for shown in (link, page.locator(".scroll:has(#layers)"), page.locator("#detail")):
            box = shown.bounding_box()
            assert 100 < box["width"] <= PHONE - box["x"]
            assert shown.evaluate("e => e.scrollWidth <= e.clientWidth")
        link.click()
        assert page.inner_text(SELECTED) == dense(3)
        assert 0 <= page.locator(SELECTED).bounding_box()["y"] < page.viewport_size["height"] / 2
        page.click("text=Back to the table")
        assert page.inner_text(":focus") == dense(3)
        assert not browser.overflows(page)


def test_the_advice_works_as_it_is_copied(qtool, page, chain, tmp_path, monkeypatch):
    folder, before = chain.page.parent, chain.report["outputs"][0]["sqnr_db"]
    flags = ("--data", folder / "data")

    def gain(model):
        return (
            qtool.json("compare", folder / "m.onnx", model, *flags, "--views", "none")["outputs"][0]["sqnr_db"] - before
        )

    monkeypatch.chdir(tmp_path)
    Path("pasted.yaml").write_text(RECIPE + browser.copied(page, "Copy the rules"))
    qtool("quantize", folder / "m.onnx", *flags, "--recipe", "pasted.yaml", "-o", "pasted.onnx")
    assert gain("pasted.onnx") > 6

    page.click("text=Or start a new recipe")
    Path("advice.yaml").write_text(browser.copied(page, "Copy the recipe"))
    qtool(*shlex.split(browser.copied(page, "Copy the command"))[1:])
    assert gain(folder / "q.mended.onnx") > 6


def test_an_identical_tensor_is_exact(qtool, chromium, chain, tmp_path):
    (tmp_path / "m.onnx").write_bytes((chain.page.parent / "m.onnx").read_bytes())
    case = compared(qtool, tmp_path, "--data", chain.page.parent / "data", "--inputs", candidate="m.onnx")
    with opened(chromium, case.page) as page:
        assert page.inner_text("h1").startswith("Identical")
        assert "Own: exact" in page.inner_text("#detail")
        assert not re.search(r"exact\s+dB|200\.0", page.inner_text("body"))


def test_a_layer_shows_its_trade_its_neighbours_and_its_wide_channels(chromium, chain):
    layers, first = chain.report["layers"], chain.layer(dense(0))
    assert sum(layer["time_share"] for layer in layers) == pytest.approx(1)
    assert first["bytes_share"] == pytest.approx((WIDTH + 1) / ((BLOCKS + 1) * WIDTH + 1))
    with opened(chromium, chain.page, at(dense(0))) as page:
        shares = [f"{100 * first[key]:.1f}%" for key in ("output_share", "time_share", "bytes_share")]
        assert page.locator("#detail .trade b").all_inner_texts() == shares
        assert page.locator("tr.picked .share").all_inner_texts() == shares
        assert re.search(rf"1 of {WIDTH} channels reaches .*: {OUTLIER}\.", page.inner_text("#detail"))
        assert (
            page.locator("#detail svg.channels .harm").first.text_content().startswith(f"Channel {OUTLIER}: -5 to 4.99")
        )
        assert page.inner_text("h4:text('It reads') + ul") == "v0"
        readers = page.locator("h4:text('It is read by') + ul a")
        assert readers.all_inner_texts() == [dense(1), "copy"]
        readers.first.click()
        assert page.inner_text(SELECTED) == dense(1)
        assert page.inner_text("h4:text('It reads') + ul a") == dense(0)


def test_the_worst_texts_are_shown_unless_they_are_private(qtool, chromium, padded, tmp_path):
    folder, worst = padded.page.parent, padded.report["outputs"][0]["worst_samples"]
    lines = (folder / "lines.txt").read_text().splitlines()
    with opened(chromium, padded.page) as page:
        want = [lines[int(sample["name"].rsplit(":")[-1]) - 1] for sample in worst]
        assert page.locator("#samples blockquote").all_inner_texts() == want
        assert sorted(want) == sorted(lines)
    flags = ("--data", folder / "lines.txt", "--html", tmp_path / "r.html", "--no-previews")
    qtool("compare", folder / "m.onnx", folder / "q.onnx", *flags)
    assert "red red blue" not in (tmp_path / "r.html").read_text()


def test_the_worst_picture_comes_first(qtool, chromium, tmp_path):
    for name, body in {"m.onnx": "Relu(x)", "q.onnx": "Min(x, limit)"}.items():
        model = graphs.parse(f"g (float[1,3,8,8] x) => (float[1,3,8,8] y) {{ y = {body} }}", limit=0.5)
        graphs.save(model, tmp_path / name)
    (tmp_path / "photos").mkdir()
    for name, colour in {"dark": (9, 9, 9), "dim": (20, 20, 150), "red": (250, 0, 0)}.items():
        Image.new("RGB", (600, 300), colour).save(tmp_path / f"photos/{name}.png")
    case = compared(qtool, tmp_path, "--data", tmp_path / "photos", "--pixel-scale", "1/255")
    with opened(chromium, case.page) as page:
        assert page.locator("#samples li .name").all_inner_texts() == ["photos/red.png", "photos/dim.png"]
        first = page.locator("#samples img").first
        assert first.evaluate("img => [img.naturalWidth, img.naturalHeight]") == [192, 96]
        shown = Image.open(io.BytesIO(base64.b64decode(first.get_attribute("src").split(",")[1])))
        assert shown.getpixel((9, 9)) == pytest.approx((250, 0, 0), abs=4)


def test_weights_alone_make_a_page(qtool, chromium, chain, tmp_path):
    qtool("compare", chain.page.parent / "m.onnx", chain.page.parent / "q.onnx", "--html", tmp_path / "r.html")
    with opened(chromium, tmp_path / "r.html") as page:
        assert page.inner_text("h1").startswith("Only the weights")
        assert page.locator("#layers th").all_inner_texts() == ["#", "Layer", "Op", "Bytes", "Weight"]


def test_thousands_of_layers_come_a_page_at_a_time(qtool, chromium, rng, tmp_path):
    count = 5000
    body = " ".join(f"v{i + 1} = MatMul(v{i}, w)" for i in range(count))
    rotation = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    for name, w in {"m.onnx": rotation, "q.onnx": rotation.astype(np.float16).astype(np.float32)}.items():
        graphs.save(graphs.parse(f"g (float[2,4] v0) => (float[2,4] v{count}) {{ {body} }}", w=w), tmp_path / name)
    data = arrays.save_feeds(tmp_path / "data", graphs.uniform_feeds(rng, 1, v0=(2, 4)))
    case = compared(qtool, tmp_path, "--data", data, "--no-advice")
    with opened(chromium, case.page, at("v4321") + "&sort=order") as page:
        assert page.inner_text("tr.picked a") == "v4321"
        assert page.inner_text("#count") == f"{count} of {count} layers"
        assert page.evaluate("document.querySelectorAll('*').length") < count
        page.click("button:text('Next')")
        assert page.locator(NAMES).first.inner_text() == "v4401"


def test_tune_plots_every_model_that_it_tried(chromium, tuned):
    steps = tuned.report["steps"]
    assert len({step["bytes"] for step in steps}) > 1
    assert len({step["estimated_speedup"] for step in steps}) > 1
    with opened(chromium, tuned.page) as page:
        assert page.inner_text("h1").startswith("The target was " + ("missed" if tuned.report["misses"] else "met"))
        assert page.locator("#trials td.name").all_inner_texts() == [step["change"] for step in steps]
        assert page.inner_text("#trials .picked .name") == [step["change"] for step in steps if step["kept"]][-1]
        for chart, key in {"#speed": "estimated_speedup", "#size": "bytes"}.items():
            drawn = page.locator(f"{chart} .point").evaluate_all(
                """points => points.map(p => [parseInt(p.textContent), ...["cx", "cy"].map(
                    name => Number(p.querySelector("circle").getAttribute(name)))])"""
            )
            _, x, y = np.array(sorted(drawn)).T
            assert np.corrcoef(x, [step[key] for step in steps])[0, 1] == pytest.approx(1)
            assert np.corrcoef(y, [step["sqnr_db"] for step in steps])[0, 1] == pytest.approx(-1)


@pytest.fixture(scope="module")
def demo(qtool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "m.onnx").write_bytes((REPO / "demo/fashion.onnx").read_bytes())
    (folder / "r.yaml").write_text("steps: {choose: false}\nrules: [{name: /stem/stem.0/Conv, percentile: 80}]")
    flags = ("--data", REPO / "demo/eval.npz", "--samples", 8, "--recipe", folder / "r.yaml")
    qtool("quantize", folder / "m.onnx", *flags, "-o", folder / "q.onnx")
    return compared(qtool, folder, *flags, "--labels", REPO / "demo/labels.npy")


@pytest.mark.parametrize(("width", "scheme"), [(WIDE, "light"), (WIDE, "dark"), (PHONE, "dark")])
@pytest.mark.parametrize("case", ["demo", "padded", "tuned"])
def test_accessibility(chromium, request, case, width, scheme):
    with opened(chromium, request.getfixturevalue(case).page, width=width, scheme=scheme) as page:
        page.evaluate("document.querySelector('summary')?.click()")
        assert browser.accessibility_faults(page) == []
        assert not browser.overflows(page)
