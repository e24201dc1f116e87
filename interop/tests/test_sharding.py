"""The examples of docs/sharding.md, run as they are written."""

import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import yaml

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
    (container,) = job["template"]["spec"]["containers"]
    for index in range(job["completions"]):
        shell(shlex.join(container["command"]), JOB_COMPLETION_INDEX=str(index))


@pytest.mark.parametrize(("spread", "count"), [(gnu_parallel, 20), (gnu_parallel, 5), (slurm, 12), (kubernetes, 12)])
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
