"""Reading and writing video through PyAV, and tracking objects in it. This file needs no extra."""

import os

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"),
)


def is_video(source: object) -> bool:
    """Whether this is a camera's number or the path of a video file."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith(SUFFIXES) and not os.path.isdir(source)
    return isinstance(source, int) and not isinstance(source, bool)
