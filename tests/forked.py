"""roikit's commands in other processes. They are forked from one that has imported torch."""

import hashlib
import multiprocessing
import os
import sys
from pathlib import Path

import torch

from roikit.cli import main
from roikit.training.trainer import Trainer

if "forkserver" in multiprocessing.get_all_start_methods():
    CONTEXT = multiprocessing.get_context("forkserver")
    CONTEXT.set_forkserver_preload(["roikit.training"])
else:
    CONTEXT = multiprocessing.get_context("spawn")


def start(folder, *arguments, threads=1, **environment):
    """A running command. It works in `folder`, and leaves its output and its samples there."""
    folder.mkdir(exist_ok=True)
    job = folder, list(map(str, arguments)), threads, os.environ | environment
    process = CONTEXT.Process(target=_run, args=job, daemon=True)
    process.start()
    return process


def exit_status(process):
    process.join(timeout=240)
    return process.exitcode


def _run(folder, arguments, threads, environment):
    os.chdir(folder)
    os.environ.update(environment)
    torch.set_num_threads(threads)
    for stream, name in ((sys.stdout, "stdout"), (sys.stderr, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    sys.exit(_main_with_notes(arguments))


def _main_with_notes(arguments):
    """Note each sample that this process learns from. Rank 1 dies once, at the step DIE_AT."""
    train_step, rank = Trainer.train_step, os.environ.get("RANK", "0")

    def noted(self, shard, step, rate):
        cue = rank, os.environ.get("TORCHELASTIC_RESTART_COUNT"), str(step)
        if cue == ("1", "0", os.environ.get("DIE_AT")):
            os._exit(9)
        samples = zip(shard.images, shard.truth.boxes, shard.truth.is_object, strict=True)
        with Path(f"seen-{rank}.txt").open("a") as file:
            for pixels, boxes, mask in samples:
                sample = pixels.numpy().tobytes() + boxes[mask].numpy().tobytes()
                print(step, int(mask.sum()), hashlib.sha256(sample).hexdigest(), file=file)
        return train_step(self, shard, step, rate)

    Trainer.train_step = noted
    return main(arguments)


if __name__ == "__main__":  # under torchrun
    sys.exit(_main_with_notes(sys.argv[1:]))
