"""Recognising a file's format from its first bytes, without parsing it."""

import re
from pathlib import Path

from roikit.utils.files import unreadable_error

JSON_LIST = "["  # among a file's keys if its outermost value is a list

_HEAD_BYTES = 16384
_JSON_KEY = re.compile(r'"(\w{1,40})"\s*:')
_XML_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_XML_TAG = re.compile(r"<(\w+)")


def head(file: Path) -> str:
    """The file's start as ASCII-like text, so that a file in a wrong encoding is recognised too."""
    try:
        with file.open("rb") as stream:
            start = stream.read(_HEAD_BYTES).replace(b"\0", b"")
    except OSError as error:
        raise unreadable_error(file, error) from None
    return start.decode("utf-8-sig", "replace").lstrip("\ufffd")


def json_keys(file: Path) -> frozenset[str]:
    """The keys, at any depth, near the start of a JSON file."""
    text = head(file)
    outermost = [JSON_LIST] if text.lstrip().startswith("[") else []
    return frozenset(_JSON_KEY.findall(text) + outermost)


def xml_tags(file: Path) -> list[str]:
    """The tags near the start of an XML file, the root's first."""
    return _XML_TAG.findall(_XML_COMMENT.sub("", head(file)))
