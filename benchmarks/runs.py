"""Training and scoring by the command line, exactly as a user would."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

TRAINING_SPLITS = {"bccd": "trainval", "raccoon": "train", "cards": "train"}


def command(*arguments: object) -> str:
    words = [sys.executable, "-m", "roikit", *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def train(data: Path, out: Path, minutes: float, *flags: object) -> float:
    """The seconds that the whole command took."""
    began = time.monotonic()
    split = TRAINING_SPLITS[data.name]
    command("train", data, "--split", split, "--out", out, "--minutes", minutes, *flags)
    return time.monotonic() - began


def tested(run: Path, data: Path, *flags: object) -> dict[str, Any]:
    return json.loads(command("evaluate", run, data, "--split", "test", "--json", *flags))


def summary(scores: dict[str, Any]) -> str:
    by_class = ", ".join(f"{name} {score['ap50']:.3f}" for name, score in scores["classes"].items())
    return f"AP50 {scores['ap50']:.3f}, COCO AP {scores['coco']['ap']:.3f} ({by_class})"
