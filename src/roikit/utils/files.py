"""Reading users' files within size limits."""

import os
import re
from contextlib import suppress
from pathlib import Path

from roikit.errors import DataError
from roikit.utils import limits

StrPath = str | os.PathLike[str]

_ZEROED_BLOCK_BYTES = 2**19  # a megabyte, wherever it lies, covers one such block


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


def check_not_zeroed(path: StrPath) -> None:
    """Raise if a file of weights has a megabyte of zeros, as a failed copy or download leaves."""
    with open(path, "rb") as file:
        blocks = iter(lambda: file.read(_ZEROED_BLOCK_BYTES), b"")
        if bytes(_ZEROED_BLOCK_BYTES) in blocks:
            raise DataError.of("bad-file", path, "the file is damaged: part of it is all zeros")


def as_file_name(name: str) -> str:
    """`name` with `_` for path separators and characters that some file systems reject."""
    return re.sub(r'[\\/:*?"<>|\x00-\x1f]|^\.', "_", name)


def unreadable_error(path: StrPath, error: OSError) -> DataError:
    return DataError.of("unreadable-file", path, f"cannot read it: {error.strerror or error}")
