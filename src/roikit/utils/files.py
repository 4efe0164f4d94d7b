"""Reading users' files within limits, and writing our own atomically."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors

from roikit.errors import DataError
from roikit.utils import limits

StrPath = str | os.PathLike[str]

SCRATCH_PREFIX = ".partial-"


def read_bytes(path: StrPath, limit: int = limits.LABEL_FILE_BYTES) -> bytes:
    try:
        if os.path.getsize(path) > limit:
            message = f"the file is larger than the limit of {limit // 2**20:,} MB"
            raise DataError.of("too-large", path, message)
        return Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None


def read_text(path: StrPath, limit: int = limits.LABEL_FILE_BYTES) -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise DataError.of("bad-encoding", path, "the text is not UTF-8; save it as UTF-8")
    return text


def fingerprint(path: StrPath) -> tuple[int, ...]:
    """Changes whenever the file does. The change time gives away an edit that hides the rest."""
    try:
        facts = os.stat(path)
    except OSError:
        return (0, 0, 0, 0)
    return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino % 2**63


def as_file_name(name: str) -> str:
    """`name` without what would lead to another folder, or what some file system refuses."""
    return re.sub(r'[\\/:*?"<>|\x00-\x1f]|^\.', "_", name)


def unreadable(path: StrPath, error: OSError) -> DataError:
    return DataError.of("unreadable-file", path, f"cannot read it: {error.strerror or error}")


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch file that replaces `path` only once it is whole and on disk."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:8]}{target.suffix}")
    try:
        scratch.touch()
        usual_mode = scratch.stat().st_mode  # safetensors makes its files private
        yield scratch
        scratch.chmod(usual_mode)
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {target}: {error}") from None
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: StrPath, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
