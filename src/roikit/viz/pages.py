"""Self-contained HTML reports: no script, nothing fetched, and users' text escaped."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from roikit import images
from roikit.errors import DataError
from roikit.utils.files import StrPath, write_text
from roikit.viz import drawing

INK = "#2b6cb0"
PICTURE_SIDE = 280
_LEAST_CONTEXT = 48  # pixels shown around a box, however small it is


def write_page(path: StrPath, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("roikit.viz"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_text(path, environment.get_template(template).render(values))


def picture(path: str, marks: drawing.Marks, around: np.ndarray | None = None) -> str | None:
    """An image with its marks, or the part `around` one (4,) box, as a data URL."""
    try:
        pixels = images.decode(path)
    except DataError:
        return None
    origin = np.zeros(2, int)
    if around is not None:
        margin = max(0.4 * (around[2:] - around[:2]).max(), _LEAST_CONTEXT)
        last = np.array(pixels.shape[1::-1]) - 1
        origin = (around[:2] - margin).clip(0, last).astype(int)
        right, bottom = (around[2:] + margin).clip(origin + 1).astype(int)
        pixels = np.ascontiguousarray(pixels[origin[1] : bottom, origin[0] : right])
    size = images.fitted_size((pixels.shape[1], len(pixels)), PICTURE_SIDE, PICTURE_SIDE)
    moved = (marks.boxes - np.tile(origin, 2)) * max(size) / max(pixels.shape[:2])
    drawn = drawing.draw_boxes(images.resize(pixels, size), marks._replace(boxes=moved), 0)
    data = io.BytesIO()
    Image.fromarray(drawn).save(data, "jpeg", quality=85)
    return _url("jpeg", data)


def new_plot(title: str, across: str, up: str) -> Axes:
    axes = Figure(figsize=(4.6, 3.3), layout="constrained").subplots()
    axes.set(title=title, xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def plotted(axes: Axes) -> str:
    """The plot as a data URL."""
    data = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(data, format="png", dpi=130)
    return _url("png", data)


def _url(kind: str, data: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
