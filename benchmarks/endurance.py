"""Whether a long run's memory stays flat."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

STEPS = 5000


def memory(datasets: Path, scratch: Path) -> None:
    """Resident memory of `roikit train` over 5,000 steps on raccoon, whose images vary in size"""
    flags = f"--steps {STEPS} --image-size 96 --batch-size 2 --crop 0 --preset fast".split()
    command = [sys.executable, "-m", "roikit", "train", datasets / "raccoon", "--out", scratch]
    process = psutil.Popen(command + flags, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peaks = [0.0] * 5
    while process.poll() is None:
        log = scratch / "metrics.jsonl"
        if whole_lines := log.exists() and log.read_text().split("\n")[:-1]:
            fifth = min(5 * json.loads(whole_lines[-1])["step"] // STEPS, 4)
            peaks[fifth] = max(peaks[fifth], process.memory_info().rss / 2**20)
        time.sleep(0.5)
    assert process.returncode == 0
    print("  the most in each 1,000 steps:", ", ".join(f"{peak:.0f} MB" for peak in peaks))
    print(f"  the last over the second: {peaks[-1] / peaks[1]:.2f}")


PARTS = (memory,)
