"""The one rule for what roikit writes.

An output appears whole or not at all. Where the user chose its path, it replaces nothing but an
earlier output of its own kind, and never an input.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import safetensors

from roikit.errors import DataError

TEMPORARY_PREFIX = ".partial-"
MARK = "drawn by roikit"  # in the metadata of pictures and videos, to tell them from the user's
_HEAD_BYTES = 2**16


class Kind(NamedTuple):
    """A kind of output, recognised by its first bytes.

    A format's own reader would not do: it may be an extra, and cannot tell who wrote a file.
    """

    title: str
    pattern: bytes  # matches the start of such a file


def _archive(name: str) -> Kind:
    return Kind(f"{name} file", rb'.{8}\{.*?"roikit": ?"\{\\"format\\": \\"%b\\"' % name.encode())


MODEL, PROPOSALS = _archive("model"), _archive("proposals")
EXPORT = Kind("ONNX export", rb"\x08.\x12\x06roikit")
COUNTS = Kind("table of counts", rb'\xef\xbb\xbf"image"(,"[^\r\n]*")?\r\n')
DETECTIONS = Kind("list of detections", rb'\[(\]|\{"image": "[^\n]*?", "width": \d+, "height")')
COCO_RESULTS = Kind("COCO results", rb'\[(\]|\{"image_id": [^\n]*?"category_id": [^\n]*?"score")')
REPORT = Kind("report", rb"<!doctype html>.{0,300}default-src 'none'; img-src data:; style-src")
PICTURE = Kind("drawing", rb"(\xff\xd8|\x89PNG).{0,200}" + MARK.encode())
VIDEO = Kind("annotated video", rb".{4}ftyp.*?" + MARK.encode())


def check_output(
    path: str | os.PathLike[str], kind: Kind, inputs: Iterable[str | os.PathLike[str]] = ()
) -> None:
    """Raise `DataError` if writing this kind of file at `path` would lose something."""
    target = Path(path)
    if not target.exists():
        return
    if not target.is_file():
        raise DataError.of("not-empty", path, "this is not a file; name the file to write")
    if any(os.path.exists(source) and target.samefile(source) for source in inputs):
        raise DataError.of("not-empty", path, "this is an input too; choose another name")
    with target.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head and not re.match(kind.pattern, head, re.DOTALL):
        message = f"this file is no {kind.title} of roikit's, so it is kept; choose another name"
        raise DataError.of("not-empty", path, message)


@contextmanager
def atomic_write(path: str | os.PathLike[str], kind: Kind | None = None) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once it is complete and on disk.

    `kind` is needed unless roikit chose the path, as it does inside a run folder.
    """
    if kind:
        check_output(path, kind)
    target = Path(os.path.realpath(path))  # a link stays a link
    temporary = _temporary_beside(target)
    with _errors_naming(path, temporary):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.touch()
            default_mode = temporary.stat().st_mode  # safetensors makes its files private
            yield temporary
            temporary.chmod(default_mode)
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if kind:
                check_output(path, kind)  # someone may have saved a file there meanwhile
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder that, once whole, becomes `path`. That must be new or empty."""
    target = Path(os.path.realpath(path))
    _check_empty(path)
    # A folder that exists may be a mount point or someone's working directory, so it is kept.
    is_new = not target.exists()
    temporary = _temporary_beside(target if is_new else target / "folder").with_suffix("")
    with _errors_naming(path, temporary):
        try:
            temporary.mkdir(parents=True)
            yield temporary
            _check_empty(path)
            if is_new:
                temporary.rename(target)
            else:
                for child in sorted(temporary.iterdir(), key=_is_image_folder):
                    child.rename(target / child.name)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def write_text(path: str | os.PathLike[str], text: str, kind: Kind | None = None) -> None:
    with atomic_write(path, kind) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def append_text(path: Path, text: str) -> None:
    with _errors_naming(path, path), path.open("a", encoding="utf-8") as file:
        file.write(text)


def create_text(path: Path, text: str) -> bool:
    """Write a file unless one exists, even since a moment ago. Returns whether it was written."""
    temporary = _temporary_beside(path)
    with _errors_naming(path, temporary):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
            os.link(temporary, path)  # unlike renaming, it fails if the name is taken
        except OSError as error:
            if error.filename2 is None:
                raise
            if os.path.lexists(path):
                return False
            temporary.rename(path)  # a memory card's file system has no links
        finally:
            temporary.unlink(missing_ok=True)
    return True


def _is_image_folder(path: Path) -> bool:
    """Images move last: without them, labels give an error and not a smaller dataset."""
    return "images" in path.name.lower()


def _check_empty(folder: Path) -> None:
    if folder.is_file():
        raise DataError.of("not-empty", folder, "this is a file; choose a new folder")
    if folder.exists() and any(not name.startswith(".") for name in os.listdir(folder)):
        raise DataError.of("not-empty", folder, "this folder is not empty; choose a new one")


def _temporary_beside(target: Path) -> Path:
    return target.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:8]}{target.suffix}")


@contextmanager
def _errors_naming(path: str | os.PathLike[str], temporary: Path) -> Iterator[None]:
    """Make a failed write name the user's path, where it names the temporary one or none."""
    try:
        yield
    except safetensors.SafetensorError as error:
        raise _WriteError(f"cannot write {path}: {error}") from None
    except OSError as error:
        files = [str(name) for name in (error.filename, error.filename2) if name]
        is_ours = any(
            name.startswith(str(temporary)) or Path(name) in temporary.parents for name in files
        )
        if isinstance(error, _WriteError | BrokenPipeError) or (files and not is_ours):
            raise
        raise _WriteError(f"cannot write {path}: {error.strerror or error}") from error


class _WriteError(OSError):
    """A failed write whose message names the right file."""
