"""Packages that only some features need."""

from importlib.util import find_spec

from roikit.errors import RoikitError


def require(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        command = f"pip install {' '.join(missing)}"
        raise RoikitError(f"this needs the extra roikit[{extra}]; install it with: {command}")
