"""The labelling loop: which images to correct next, and a threshold from few images.

A dataset's own labels stand in for the corrections. The networks are small and briefly trained,
so their APs are low; only the differences between them mean anything.
"""

import statistics
from functools import partial
from pathlib import Path

import numpy as np

import roikit
from roikit.cli.process import keep_freed_memory
from roikit.inference.prelabelling import most_informative
from roikit.utils.console import console

DATASETS, SEEDS = ("aquarium", "pothole"), range(3)
FIRST, NEXT, POOL, SCORED = 10, 10, 80, 64
NETWORK = {"preset": "dino", "image_size": 224, "max_size": 320, "stride": 8, "token_stride": 20}
RECIPE = NETWORK | {"steps": 100, "crop": 160, "cached_views": 1, "validations": 0}


def one_round(data: Path, seed: int, scratch: Path) -> dict[str, tuple[float, int]]:
    """For each way to choose, the AP50 after retraining and the number of objects labelled."""
    db, test = roikit.load(data, "train"), roikit.load(data, "valid")
    test = test[np.random.default_rng(0).permutation(len(test))[:SCORED]]
    db = db[np.random.default_rng(seed).permutation(len(db))]
    first, pool = db[:FIRST], db[FIRST : FIRST + POOL]
    train = partial(roikit.train, seed=seed, overwrite=True, **RECIPE)
    results = train(first, out=scratch / "first").predict(list(pool.paths), min_score=0)
    choices = {"--next": most_informative(results, NEXT), "random": list(range(NEXT))}
    outcomes = {}
    for name, rows in choices.items():
        detector = train(first + pool[rows], out=scratch / "second", weights=scratch / "first")
        outcomes[name] = roikit.evaluate(detector, test).ap50, len(pool[rows].objects.labels)
    return outcomes


def next_images(datasets: Path, scratch: Path) -> None:
    """AP50 after 10 labelled images and 10 more of 80, chosen by --next or at random"""
    keep_freed_memory()
    console.quiet = True
    for name in DATASETS:
        gains = []
        for seed in SEEDS:
            outcomes = one_round(datasets / name, seed, scratch)
            gains.append(outcomes["--next"][0] - outcomes["random"][0])
            parts = [f"{how} {ap:.3f} ({count} objects)" for how, (ap, count) in outcomes.items()]
            print(f"  {name}, seed {seed}: {', '.join(parts)}", flush=True)
        mean, spread = statistics.mean(gains), statistics.stdev(gains)
        print(f"  {name}: --next gains {mean:+.3f}; standard deviation {spread:.3f}", flush=True)


PARTS = (next_images,)
