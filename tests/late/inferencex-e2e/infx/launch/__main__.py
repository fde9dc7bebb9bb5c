"""Stands in for the launcher: it clones the submodule, and hands srtctl the job's shared block."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

LANES = {"setup_scripts": {"routed": "router.sh"}}
BLOCKS = {
    ("fixed-seq-len", "false"): "configs/srt-recipes/fixed-sequence-single.yaml",
    ("fixed-seq-len", "true"): "configs/srt-recipes/fixed-sequence-multi.yaml",
    ("agentic-coding", "false"): "configs/srt-recipes/agentic.yaml",
    ("agentic-coding", "true"): "configs/srt-recipes/agentic.yaml",
    ("video-generation", "false"): "configs/srt-recipes/video.yaml",
}


def run() -> None:
    assert os.environ["RUNNER_NAME"] in Path("configs/runners.yaml").read_text()
    subprocess.check_call(["git", "clone", "--quiet", "utils/srt-slurm", "checkout"])
    shutil.copytree("benchmarks/multi_node/srt-slurm-recipes/configs", "checkout/configs")
    shutil.copytree("runners/srt-slurm/patches", "checkout/patches")
    block = BLOCKS[os.environ["SCENARIO_TYPE"], os.environ["IS_MULTINODE"]]
    subprocess.check_call(["srtctl", "apply", block])


if sys.argv[1] == "run":
    run()
else:
    with (Path.home() / "cleaned").open("a") as log:
        log.write("once\n")
