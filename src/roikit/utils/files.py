"""Reading users' files within size limits, and writing files atomically."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import safetensors

from roikit.errors import DataError
from roikit.utils import limits

StrPath = str | os.PathLike[str]

TEMPORARY_PREFIX = ".partial-"


def read_bytes(path: StrPath, limit: int = limits.LABEL_FILE_BYTES) -> bytes:
    try:
        if os.path.getsize(path) > limit:
            message = f"the file is larger than the limit of {limit // 2**20:,} MB"
            raise DataError.of("too-large", path, message)
        return Path(path).read_bytes()
    except OSError as error:
        raise unreadable_error(path, error) from None


def read_text(path: StrPath, limit: int = limits.LABEL_FILE_BYTES) -> str:
    with suppress(UnicodeDecodeError):
        text = read_bytes(path, limit).decode("utf-8-sig")
        if "\0" not in text:  # UTF-16 often decodes as UTF-8 with NULs
            return text
    raise DataError.of("bad-encoding", path, "the text is not UTF-8; save it as UTF-8")


def fingerprint(path: StrPath) -> tuple[int, ...]:
    """The file's size, mtime, ctime and inode. ctime reveals edits that preserve the others."""
    try:
        stat = os.stat(path)
    except OSError:
        return (0, 0, 0, 0)
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino % 2**63


def as_file_name(name: str) -> str:
    """`name` with `_` for path separators and characters that some file systems reject."""
    return re.sub(r'[\\/:*?"<>|\x00-\x1f]|^\.', "_", name)


def unreadable_error(path: StrPath, error: OSError) -> DataError:
    return DataError.of("unreadable-file", path, f"cannot read it: {error.strerror or error}")


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` only once it is complete and on disk."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:8]}{target.suffix}")
    try:
        temporary.touch()
        default_mode = temporary.stat().st_mode  # safetensors makes its files private
        yield temporary
        temporary.chmod(default_mode)
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {target}: {error}") from None
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: StrPath, text: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
