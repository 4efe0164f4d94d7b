"""Describing a folder in which no labels were found, for the error message."""

from collections.abc import Sequence
from pathlib import Path

from roikit import images
from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.location import DatasetLocation

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_TABLES = (".xlsx", ".xls", ".ods", ".parquet")
_IMAGES = (*images.SUFFIXES, *images.RARE_SUFFIXES)

# Suffixes, and what to say of files that have one.
_REMARKS = {
    _ARCHIVES: "an archive, which you must unpack first",
    _TABLES: "a spreadsheet or table, which you must save as CSV",
    (".json", ".jsonl"): "JSON of an unknown shape",
    (".xml",): "XML of an unknown shape",
    (".csv", ".tsv"): "a table with no columns that are known to be an image and a box",
    (".txt",): "text that is not rows of boxes, or is named after no image",
    (".yaml", ".yml"): "YAML that leads to no YOLO labels; do its paths exist?",
    (".tfrecord", ".record"): "TFRecord, which is not read; export another format",
}


def describe(location: DatasetLocation) -> list[str]:
    """A remark on each kind of file that the user may have taken for labels, and on the images."""
    folders = location.label_folders if location.file is None else []
    files = [file for folder in folders for file in location.tree.files(folder, "")]
    files += [location.file] if location.file else []
    remarks = []
    for suffixes, remark in _REMARKS.items():
        if group := [file for file in files if file.name.lower().endswith(suffixes)]:
            remarks.append(f"{_name(group, location.label_root)}: {remark}{_detail(group[0])}")
    if image_files := [file for file in files if file.name.lower().endswith(_IMAGES)]:
        advice = "label them, or say where the labels are with --labels"
        remarks.append(
            f"{_name(image_files, location.label_root)}: images with no labels; {advice}"
        )
    elif location.file is None:
        remarks.append("there are no images; if they lie elsewhere, say where with --images")
    return remarks if files else ["the folder is empty"]


def _name(files: Sequence[Path], root: Path) -> str:
    others = f" and {len(files) - 1} more" if len(files) > 1 else ""
    return f"{files[0].relative_to(root)}{others}"


def _detail(file: Path) -> str:
    keys = sniffing.json_keys(file) if file.suffix.lower() in (".json", ".jsonl") else set()
    names = sorted(key for key in keys if key != sniffing.JSON_LIST)
    return f", with keys such as {', '.join(names[:6])}" if names else ""
