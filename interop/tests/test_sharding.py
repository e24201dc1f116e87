"""The examples of docs/sharding.md, run as they are written."""

import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import yaml

from harness import arrays, folders, samples
from harness.paths import REPO, Missing

PAGE = (REPO / "docs" / "sharding.md").read_text()
PREPARE, FINISH, PARALLEL, SLURM, KUBERNETES = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)


def gnu_parallel(shell):
    if not shutil.which("parallel"):
        raise Missing("GNU parallel not found: install Debian's parallel")
    shell(PARALLEL)


def slurm(shell):
    first, last = map(int, re.search(r"--array=(\d+)-(\d+)", SLURM).groups())
    for task in range(first, last + 1):
        shell(shlex.split(SLURM)[-1], SLURM_ARRAY_TASK_ID=str(task))


def kubernetes(shell):
    job = yaml.safe_load(KUBERNETES)["spec"]
    pod = job["template"]["spec"]
    (container,) = pod["containers"]
    assert job["completionMode"] == "Indexed"
    assert {mount["name"] for mount in container["volumeMounts"]} == {v["name"] for v in pod["volumes"]}
    assert container["workingDir"] in [mount["mountPath"] for mount in container["volumeMounts"]]
    for index in range(job["completions"]):
        shell(shlex.join(container["command"]), JOB_COMPLETION_INDEX=str(index))


@pytest.mark.parametrize(("spread", "count"), [(gnu_parallel, 100), (gnu_parallel, 5), (slurm, 12), (kubernetes, 12)])
def test_shards_give_the_model_of_one_run(qtool, tmp_path, spread, count):
    shutil.copy(REPO / "demo" / "fashion.onnx", tmp_path / "model.onnx")
    np.savez(tmp_path / "samples.npz", np.load(REPO / "demo" / "calib.npz")["image"][:count])
    (tmp_path / "qtool").symlink_to(qtool.path.resolve())

    def shell(script, **variables):
        env = {**os.environ, **variables, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True)

    shell(PREPARE)
    spread(shell)
    shell(FINISH)
    shell("qtool quantize model.onnx --data samples.npz -o whole.onnx")
    assert (tmp_path / "model.int8.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def assert_shards_merge(qtool, prepared, tmp_path, count, *flags):
    shards = [tmp_path / f"{i}.stats" for i in range(1, count + 1)]
    for shard in shards:
        qtool("calibrate", prepared, *flags, "--shard", f"{shard.stem}/{count}", "-o", shard)
    assert "missing" not in qtool("merge", *shards, "-o", tmp_path / "merged.stats").stderr
    qtool("calibrate", prepared, *flags, "-o", tmp_path / "whole.stats")
    assert (tmp_path / "merged.stats").read_bytes() == (tmp_path / "whole.stats").read_bytes()


def test_a_shard_may_skip_all_its_samples(qtool, tmp_path):
    data, prepared = tmp_path / "feeds", tmp_path / "prepared.onnx"
    arrays.save_feeds(data, [{"image": image[None]} for image in np.load(REPO / "demo" / "calib.npz")["image"][:3]])
    sorted(data.iterdir())[1].write_bytes(b"damaged")
    qtool("prepare", REPO / "demo" / "fashion.onnx", "-o", prepared)
    assert_shards_merge(qtool, prepared, tmp_path, 3, "--data", data, "--skip-unreadable")


def test_a_decoder_is_sharded_by_its_steps(qtool, tmp_path):
    source = folders.miniature_t5()
    unused = shutil.ignore_patterns("decoder*.onnx")
    export = shutil.copytree(source, tmp_path / "export", ignore=unused, copy_function=os.symlink)
    prepared = export / "decoder_model_merged.onnx"
    qtool("prepare", source / prepared.name, "-o", prepared)
    data = samples.write_lines(tmp_path / "prompts.txt", ["Good morning.", "Thank you.", "Where is it?"])
    assert_shards_merge(qtool, prepared, tmp_path, 2, "--data", data)
