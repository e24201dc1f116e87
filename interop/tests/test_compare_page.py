"""The HTML report in a headless browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from harness import arrays, graphs
from harness.paths import STATIC, Missing

LAYERS = 2000
HOSTILE = '</script><img src="x" onerror="console.error(1)">'


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        raise Missing("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser.new_page()
        browser.close()


def test_sort_filter_and_open_a_layer(qtool, page, rng, tmp_path):
    body = " ".join(f"v{i + 1} = MatMul(v{i}, w)" for i in range(LAYERS))
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    model = graphs.parse(f"g (float[16,8] v0) => (float[16,8] v{LAYERS}) {{ {body} }}", w=rotation)
    model.graph.node[1234].name = HOSTILE
    path, report = graphs.save(model, tmp_path / "m.onnx"), tmp_path / "report.html"
    data = arrays.save_feeds(tmp_path / "data", graphs.uniform_feeds(rng, 2, v0=(16, 8)))
    qtool("quantize", path, "--data", data, *STATIC, "-o", tmp_path / "q.onnx")
    layers = qtool.json("compare", path, tmp_path / "q.onnx", "--data", data, "--html", report)["layers"]

    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    rows = page.locator("#layers tbody tr:not([hidden])")
    assert rows.count() == len(layers) == LAYERS
    worst = max(layers, key=lambda layer: layer["output_share"])["name"]
    assert rows.first.locator("td").nth(1).text_content() == page.locator("#detail h2").text_content() == worst

    own = page.locator("#layers th", has_text="Own dB")
    for pick in (min, max):
        own.click()
        assert rows.first.locator("td").nth(1).text_content() == pick(layers, key=lambda x: x["local_sqnr_db"])["name"]

    page.fill("#filter", "onerror")
    assert rows.count() == 1
    rows.first.click()
    assert page.locator("#detail h2").text_content() == HOSTILE
    assert page.locator("#detail svg.histogram .range").count() >= 1
    assert page.locator("#detail svg.histogram .bar").count() >= 64
    assert page.locator("img").count() == 0

    page.locator("#depth svg").click()
    assert page.locator("#detail h2").text_content().startswith("v")
    assert problems == []
    assert requests == [report.as_uri()]
