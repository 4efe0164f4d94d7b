"""Several models' scores on the same images, side by side."""

from collections.abc import Mapping

from roikit.metrics.evaluation import Evaluation
from roikit.metrics.tables import aligned, decimal, signed_percent

Table = list[list[str]]  # rows of cells, the header first


def overall_table(evaluations: Mapping[str, Evaluation]) -> Table:
    """A row for each model. Its precision, recall and counts are at its own threshold."""
    header = ["model", "AP50", "COCO AP", "best F1", "threshold", "precision", "recall"]
    rows = [[*header, "count bias", "count error"]]
    for name, one in evaluations.items():
        ratios = (one.ap50, one.coco["ap"], one.f1, one.threshold, one.precision, one.recall)
        counts = signed_percent(one.count_bias), decimal(one.count_error, 2)
        rows.append([name, *map(decimal, ratios), *counts])
    return rows


def class_table(evaluations: Mapping[str, Evaluation]) -> Table:
    """A row of the models' AP50s for each class that has objects."""
    rows = [["AP50", "objects", *evaluations]]
    for name, scores in next(iter(evaluations.values())).classes.items():
        if scores.objects:
            aps = (decimal(one.classes[name].ap50) for one in evaluations.values())
            rows.append([name, str(scores.objects), *aps])
    return rows


def describe(evaluations: Mapping[str, Evaluation]) -> str:
    images = next(iter(evaluations.values())).images
    tables = [*aligned(overall_table(evaluations)), "", *aligned(class_table(evaluations))]
    return "\n".join([*tables, "", f"All on the same {images} images"])
