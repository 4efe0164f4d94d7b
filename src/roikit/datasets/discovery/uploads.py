"""Undoing what web tools such as Label Studio do to the name of an uploaded image."""

import re
from urllib.parse import unquote

# Eight hex digits, unless they spell a date, as in a camera's 20240131-yard.jpg.
_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_HASH = re.compile(rf"^(?:(?!{_DATE})[0-9a-f]{{8}}(?:-|__))+(?=.)")


def unescaped(name: str) -> str:
    """The path in a URL or an escaped name: "/data/local-files/?d=a%201.png" gives "a 1.png"."""
    if "?d=" in name:
        name = name.partition("?d=")[2]
    elif "://" in name:
        name = name.partition("?")[0]
    return unquote(name)


def without_hash(stem: str) -> str:
    """The stem from before the upload: "9f2c41d7-a" gives "a"."""
    return _HASH.sub("", stem)


def as_uploaded(stem: str) -> str:
    """The stem as the server stores it, without the hash: "a (1)" gives "a_1"."""
    return re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_"))
