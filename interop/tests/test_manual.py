"""Every shell command in the README and docs/ runs as it is written, on stand-ins for the user's files.

A page's blocks run in order in one folder. A file that a block names, and that no earlier block wrote, comes from
STAND_INS: add one there for a new name. Blocks that need a large download run only with the full tests.
"""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import soundfile

from harness import arrays, folders, samples, speech, zoo
from harness.binary import Qtool
from harness.paths import CACHE, REPO, corpus

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
# These pages have tests of their own, which run their commands and judge the results.
TESTED_ELSEWHERE = {"sharding.md": "test_sharding.py", "exports.md": "test_folders.py"}
LARGE = re.compile(r"optimum-cli|smollm2|llm\.onnx|minilm|whisper|wav2vec2|voice\.onnx|-fuzz|go install")
FEW = 12


@dataclass
class Block:
    """Commands, with the YAML file that the page showed last before them."""

    script: str
    yaml: str


def blocks_of(page):
    blocks, yaml = [], ""
    for language, body in re.findall(
        r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    ):
        if language == "sh":
            blocks.append(Block(body, yaml))
        else:
            assert not re.search(r"^(\$ )?qtool ", body, re.MULTILINE), f"{page.name}: mark commands as sh"
            yaml = body if language == "yaml" else yaml
    return blocks


@dataclass
class Place:
    """Where a stand-in is wanted."""

    path: Path
    block: Block
    qtool: Qtool


def link(source):
    return lambda place: place.path.symlink_to(source())


def images(split):
    return np.load(REPO / f"demo/{split}.npz")["image"][:FEW]


def stack(split):
    return lambda place: np.savez(place.path, image=images(split))


def feeds(place):
    arrays.save_feeds(place.path, [{"image": image[None]} for image in images("eval")])


def demo(place):
    place.path.mkdir()
    shutil.copy(REPO / "demo/fashion.onnx", place.path)
    for split in ("calib", "eval"):
        np.savez(place.path / f"{split}.npz", image=images(split))


def quantized(place):
    place.qtool("quantize", REPO / "demo/fashion.onnx", "--data", REPO / "demo/calib.npz", "-o", place.path)


def photos(place):
    place.path.mkdir()
    for photo in samples.image_files("photos", "calib")[:3]:
        shutil.copy(photo, place.path)


def lines(split):
    return lambda place: place.path.write_text("\n".join(samples.sentences(split)[:FEW]), encoding="utf-8")


def chunks(place):
    np.save(place.path, np.random.default_rng(0).normal(0, 0.1, (FEW, 576)).astype(np.float32))


def frames(place):
    rng, state = np.random.default_rng(0), np.zeros((2, 1, 128), np.float32)
    chunks = rng.normal(0, 0.1, (FEW, 1, 576)).astype(np.float32)
    arrays.save_feeds(place.path, [{"input": chunk, "state": state, "sr": np.array(16000)} for chunk in chunks])


def recordings(place):
    place.path.mkdir()
    for i, signal in enumerate(itertools.islice(samples.speech("calib"), 2)):
        soundfile.write(place.path / f"{i}.wav", signal, samples.SAMPLE_RATE)


def phonemes(place):
    arrays.save_feeds(place.path, [speech.voice_feed(text) for text in ("Good morning.", "Thank you.")])


def custom_ops(place):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", place.path, REPO / "interop/harness/custom_ops.c"], check=True)


def shown_yaml(place):
    place.path.write_text(place.block.yaml)


STAND_INS = {
    "model.onnx": link(lambda: REPO / "demo/fashion.onnx"),
    "model.int8.onnx": quantized,
    "demo": demo,
    "calib.npz": stack("calib"),
    "samples.npz": stack("calib"),
    "eval.npz": stack("eval"),
    "eval": feeds,
    "feeds": feeds,
    "resnet18.onnx": link(lambda: zoo.MODELS["resnet18"].path),
    "photos": photos,
    "minilm.onnx": link(lambda: zoo.MODELS["minilm"].path),
    "tokenizer.json": link(lambda: zoo.tokenizer(zoo.MINILM)),
    "llm.onnx": link(lambda: zoo.MODELS["distilgpt2"].path),
    "sentences.txt": lines("calib"),
    "calib.txt": lines("calib"),
    "eval.txt": lines("eval"),
    "vad.onnx": link(lambda: corpus("models/silero_vad.onnx")),
    "silero_vad.onnx": link(lambda: corpus("models/silero_vad.onnx")),
    "frames": frames,
    "recordings": recordings,
    "voice.onnx": link(speech.voice),
    "phonemes": phonemes,
    "wav2vec2": link(lambda: folders.optimum("facebook/wav2vec2-base-960h")),
    "whisper": link(lambda: folders.optimum("openai/whisper-tiny")),
    "minilm": link(lambda: folders.optimum("sentence-transformers/all-MiniLM-L6-v2")),
    "text.txt": lines("calib"),
    "chunks.npy": chunks,
    "libmyops.so": custom_ops,
    ".venv": link(lambda: sys.prefix),
    "recipe.yaml": shown_yaml,
    "my-npu.yaml": shown_yaml,
}

# Three programs must not do all that they are told.
PRELUDE = r"""
set -euo pipefail
# The tests' own environment has the packages.
pip() { shift; for package; do grep -q "^$package==" "$REPO/interop/requirements.txt" || return; done; }
# Its targets are CI itself, or benchmarks that take hours.
make() { command make -C "$REPO" --dry-run "$@" > /dev/null; }
go() { (cd "$REPO" && command go "${@/#10m/1x}"); }
"""


def supply(block, folder, qtool):
    """Make the files that a block reads before it writes them."""
    written = set()
    words = shlex.split(block.script, comments=True)
    for before, word in zip(["", *words], words, strict=False):
        name = word.split("/")[0]
        if before in ("-o", "--html", "--json"):
            written.add(name)
        elif name in STAND_INS and name not in written and not (folder / name).exists():
            STAND_INS[name](Place(folder / name, block, qtool))


def run(blocks, folder, qtool):
    path = os.pathsep.join([str(qtool.path.resolve().parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "REPO": str(REPO), "GOBIN": str(folder / "bin"), "QTOOL_CACHE": str(CACHE)}
    env["QTOOL_RUNTIME"] = sys.prefix
    for block in blocks:
        supply(block, folder, qtool)
        done = subprocess.run(
            ["bash", "-c", PRELUDE + block.script], cwd=folder, env=env, capture_output=True, text=True
        )
        # Whether a runtime meets a threshold of speed depends on the machine.
        allowed = (0, 3) if "--min-speedup" in block.script.splitlines()[-1] else (0,)
        assert done.returncode in allowed, f"{block.script}\n{done.stdout}\n{done.stderr}"


def without_large(blocks):
    """Leave out the commands that need a large download or a long build."""
    for block in blocks:
        commands = block.script.replace("\\\n", "").splitlines()
        if small := [command for command in commands if not LARGE.search(command)]:
            yield Block("\n".join(small), block.yaml)


def cases():
    for page in PAGES:
        blocks = [] if page.name in TESTED_ELSEWHERE else blocks_of(page)
        if small := list(without_large(blocks)):
            yield pytest.param(small, id=page.name)
        if any(LARGE.search(block.script) for block in blocks):
            yield pytest.param(blocks, id=f"{page.name}-whole", marks=pytest.mark.full)


@pytest.mark.parametrize("blocks", list(cases()))
def test_the_commands_run(qtool, tmp_path, blocks):
    run(blocks, tmp_path, qtool)


@pytest.mark.parametrize("page", [page.name for page in PAGES if page.name in TESTED_ELSEWHERE])
def test_the_other_pages_have_their_tests(page):
    assert f'"{page}"' in (REPO / "interop/tests" / TESTED_ELSEWHERE[page]).read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_links_lead_somewhere_and_the_readme_to_every_page():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken
    assert set(PAGES[1:]) <= {target for target, _ in links_of(PAGES[0])}


def test_a_stale_command_fails(qtool, tmp_path):
    with pytest.raises(AssertionError, match="unknown flag"):
        run([Block("qtool inspect model.onnx --gone\nqtool backends", "")], tmp_path, qtool)
