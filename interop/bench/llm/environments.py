"""The peers' own environments, which only this benchmark installs."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from harness.paths import CACHE

ISOLATED = Path(__file__).with_name("isolated")
LLAMA_CPP_BUILD = "9222"


def run(*command: object) -> str:
    """Run a command, which must succeed, and return what it printed."""
    arguments = [str(part) for part in command]
    done = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{' '.join(arguments)}\n{done.stderr[-4000:]}")
    return done.stdout


@cache
def python() -> Path:
    """Return the interpreter that has AutoRound and gguf."""
    venv, uv = CACHE / "venv-llm-peers", Path(sys.executable).with_name("uv")
    run(uv, "venv", "--allow-existing", "--python", sys.executable, venv)
    run(uv, "pip", "install", "--python", venv, "-r", ISOLATED / "requirements.txt")
    return venv / "bin/python"


@cache
def llama_cpp() -> Path:
    """Return the folder of llama.cpp's programs, from conda-forge, with isolated/logits.c built beside them."""
    prefix = CACHE / "llama.cpp"
    if not any(prefix.glob(f"conda-meta/llama.cpp-{LLAMA_CPP_BUILD}-*")):
        run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", f"llama.cpp={LLAMA_CPP_BUILD}=cpu*")
    libraries = (f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined", "-lllama")
    run("cc", "-O1", f"-I{prefix}/include", "-o", prefix / "bin/logits", ISOLATED / "logits.c", *libraries)
    return prefix / "bin"
