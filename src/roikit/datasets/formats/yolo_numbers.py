"""The numbers that a model's classes have among a folder's YOLO labels."""

from collections.abc import Sequence
from functools import partial

from roikit.datasets.formats.destination import Destination
from roikit.datasets.formats.yolo_config import DataConfig, configs_in_folder, find_config
from roikit.errors import DataError
from roikit.roidb import class_names
from roikit.utils.console import listed, warn
from roikit.utils.outputs import create_text


def class_numbers(destination: Destination, classes: Sequence[str]) -> dict[str, int]:
    """The dataset's number for each class that it has. If it names none, classes.txt is written."""
    config, has_labels = _config(destination), bool(destination.annotations)
    if config is None and has_labels and all(map(str.isdecimal, classes)):
        return {name: int(name) for name in classes}  # it learnt from labels with no names
    if config is None:
        file = destination.out / "classes.txt"
        create_text(file, "".join(f"{name}\n" for name in classes))
        if has_labels:
            warn(f"the labels named no classes; check that the order in {file} is theirs too")
        return {name: number for number, name in enumerate(classes)}

    found = class_names.lookup(classes, config.names).tolist()
    numbers = {name: number for name, number in zip(classes, found, strict=True) if number >= 0}
    unknown = [name for name in classes if name not in numbers]
    if not numbers:
        message = f"it has none of the model's classes ({listed(unknown)})"
        raise DataError.of("bad-names", config.file, f"{message}; add them, or change --out")
    if unknown:
        warn(f"these classes get no labels, as {config.file} does not name them: {listed(unknown)}")
    return numbers


def _config(destination: Destination) -> DataConfig | None:
    """The config that the labels will be read with. A new folder takes none from outside."""
    if (location := destination.location) is None:
        return None
    if destination.annotations:
        folder = destination.annotations[0].source.parent
        return find_config(folder, location, partial(configs_in_folder, location))
    out, root = destination.out, destination.root
    above = [folder for folder in (out, *out.parents) if folder.is_relative_to(root)]
    return find_config(
        out, location, lambda folder: configs_in_folder(location, folder) if folder in above else []
    )
