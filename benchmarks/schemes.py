"""The training schemes on bccd, and a trained model in onnxruntime."""

from functools import partial
from pathlib import Path

import roikit
from benchmarks import runs
from benchmarks.timing import Work, race, report
from roikit.cli.process import keep_freed_memory
from roikit.metrics.evaluation import score

MINUTES = 3
ALTERNATING_MINUTES = 6  # it trains two trunks, one after the other


def alternating(datasets: Path, scratch: Path) -> None:
    """Four-stage alternating training"""
    seconds = runs.train(datasets / "bccd", scratch, ALTERNATING_MINUTES, "--scheme", "alternating")
    print(f"  {seconds:.0f} s: {runs.summary(runs.tested(scratch, datasets / 'bccd'))}")


def stored_proposals(datasets: Path, scratch: Path) -> None:
    """An RPN alone, and then Fast R-CNN on its stored proposals"""
    bccd, file = datasets / "bccd", scratch / "proposals.safetensors"
    seconds = runs.train(bccd, scratch / "rpn", MINUTES / 4, "--scheme", "rpn")
    print(runs.command("propose", scratch / "rpn", bccd, "--out", file, "--count", 500))
    seconds += runs.train(bccd, scratch / "fast", 3 * MINUTES / 4, "--proposals", file)
    for name, flags in {"the stored proposals": ("--proposals", file), "its own RPN": ()}.items():
        scores = runs.tested(scratch / "fast", bccd, *flags)
        print(f"  {seconds:.0f} s, on {name}: {runs.summary(scores)}")


def detections(bccd: Path, run: Path, runtime: str) -> Work:
    """For the test split, by onnxruntime or else by PyTorch in that precision."""
    pictures = [record.image() for record in roikit.load(bccd, "test")]
    if runtime != "onnxruntime":
        keep_freed_memory()
        detector = roikit.Detector.load(run, "cpu", runtime)
        return lambda: [detector.predict(image, min_score=0) for image in pictures]
    import onnxruntime

    session = onnxruntime.InferenceSession(run / "model.onnx")
    return lambda: [roikit.Detections(*session.run(None, {"image": image})) for image in pictures]


def onnx(datasets: Path, scratch: Path) -> None:
    """An exported model on the 72 test images: AP50, and times faster than PyTorch"""
    bccd, runtimes = datasets / "bccd", ("onnxruntime", "auto", "float32")
    runs.train(bccd, scratch, 0.75, "--preset", "fast")
    runs.command("export", scratch, "--out", scratch / "model.onnx")
    for runtime in runtimes:
        found = detections(bccd, scratch, runtime)()
        print(f"  {runtime}: AP50 {score(roikit.load(bccd, 'test'), found).ap50:.4f}")
    seconds = race({runtime: partial(detections, bccd, scratch, runtime) for runtime in runtimes})
    for runtime in runtimes[1:]:
        report(f"precision {runtime}", seconds["onnxruntime"], seconds[runtime])


PARTS = (alternating, stored_proposals, onnx)
