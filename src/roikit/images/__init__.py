"""Image files to upright 8-bit RGB, and resizing. Sizes here are `(width, height)`."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from roikit.errors import DataError
from roikit.images.orientation import Orientation
from roikit.utils import limits
from roikit.utils.files import StrPath, atomic, unreadable

Size = tuple[int, int]

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF")

# What makes stored pixels upright, by EXIF orientation.
_TURNS = {
    1: Orientation(),
    2: Orientation(mirror=True),
    3: Orientation(mirror=True, upend=True),
    4: Orientation(upend=True),
    5: Orientation(swap=True),
    6: Orientation(swap=True, mirror=True),
    7: Orientation(swap=True, mirror=True, upend=True),
    8: Orientation(swap=True, upend=True),
}

# libjpeg's words for lost pixels. Most decoders paint the gap grey and say nothing.
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")

_SMALL_FILE_BYTES = 2**19

# Our own limit, which is below Pillow's hard one, stands in for its warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


@dataclass(frozen=True)
class Header:
    stored_size: Size
    orientation: int
    mode: str

    @property
    def size(self) -> Size:
        """The size of the upright picture."""
        return _TURNS[self.orientation].size(self.stored_size)

    def turn_boxes(self, stored: np.ndarray) -> np.ndarray:
        """(N, 4) boxes drawn on the stored pixels, moved onto the upright picture."""
        return _TURNS[self.orientation].boxes(stored, self.stored_size)

    def turn_pixels(self, stored: np.ndarray) -> np.ndarray:
        return _TURNS[self.orientation].pixels(stored)


def read_header(path: StrPath) -> Header:
    with _opened(path) as image:
        return _header(image)


def has_16_bits(path: StrPath) -> bool:
    with _opened(path) as image:
        # Pillow opens 16-bit colour as plain RGB; only its decoder's arguments tell.
        return image.mode.startswith("I") or any(";16" in str(tile[3]) for tile in image.tile)


def decode(path: StrPath, at_least: Size | None = None) -> np.ndarray:
    """(H, W, 3) uint8 RGB, upright. With `at_least`, a large JPEG may come out reduced."""
    if (pixels := _plain_jpeg(path, at_least)) is not None:
        return pixels
    with _opened(path) as image:
        header = _header(image)
        if header.mode in ("RGB", "L") and image.format in ("JPEG", "MPO"):
            pixels = _decode_jpeg(Path(path).read_bytes(), header, at_least)
        else:
            pixels = _rgb(image)
    return header.turn_pixels(pixels)


def from_pil(image: Image.Image) -> np.ndarray:
    """(H, W, 3) uint8 RGB, upright."""
    return _header(image).turn_pixels(_rgb(image))


def save(path: StrPath, pixels: np.ndarray) -> None:
    with atomic(path) as scratch:
        Image.fromarray(pixels).save(scratch, quality=92)


def fitted_size(size: Size, short_side: int, max_size: int) -> Size:
    """`size` scaled to `short_side`, or less if its long side would pass `max_size`."""
    scale = min(short_side / min(size), max_size / max(size))
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def halved(pixels: np.ndarray, at_least: Size) -> np.ndarray:
    """Halved by averaging, as often as leaves it `at_least` this large."""
    while pixels.shape[1] >= 2 * at_least[0] and pixels.shape[0] >= 2 * at_least[1]:
        half = (pixels.shape[1] // 2, pixels.shape[0] // 2)
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR)
    return pixels


def resize(pixels: np.ndarray, size: Size, out: np.ndarray | None = None) -> np.ndarray:
    """Bilinear, after halving until no pixel would be skipped, so that nothing aliases."""
    return cv2.resize(halved(pixels, size), size, dst=out, interpolation=cv2.INTER_LINEAR)


@contextmanager
def _opened(path: StrPath) -> Iterator[ImageFile.ImageFile]:
    """Open an image, turning whatever its decoder raises into a `DataError`."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > limits.PIXELS_PER_IMAGE:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        message = f"the image has more than the limit of {limits.PIXELS_PER_IMAGE:,} pixels"
        raise DataError.of("too-large", path, message) from None
    except UnidentifiedImageError:
        raise DataError.of("bad-image", path, "cannot decode it: not an image") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise unreadable(path, error) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise DataError.of("bad-image", path, f"cannot decode the image: {error}") from None


def _header(image: Image.Image) -> Header:
    # Asking a PNG for EXIF data that it lacks would decode it, and Pillow turns a TIFF itself.
    tagged = "exif" in image.info and image.format != "TIFF"
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
    return Header(image.size, orientation if orientation in _TURNS else 1, image.mode)


def _plain_jpeg(path: StrPath, at_least: Size | None) -> np.ndarray | None:
    """A sound, small JPEG with no EXIF data. Opening it in Pillow would add a fifth to its time."""
    try:
        with open(path, "rb", buffering=0) as file:
            small = os.fstat(file.fileno()).st_size <= _SMALL_FILE_BYTES
            data = file.readall() if small else b""
        if not data.startswith(b"\xff\xd8") or b"Exif\0" in data:
            return None
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours not in ("YCbCr", "Gray") or width * height > limits.PIXELS_PER_IMAGE:
            return None
        return _decode_jpeg(data, Header((width, height), 1, "RGB"), at_least)
    except (OSError, ValueError, KeyError):  # the long way round names the fault
        return None


def _decode_jpeg(data: bytes, header: Header, at_least: Size | None) -> np.ndarray:
    # libjpeg offers every eighth, but only these reductions have fast kernels.
    room = min(header.size[0] / at_least[0], header.size[1] / at_least[1]) if at_least else 1
    reduction = next((factor for factor in (8, 4, 2) if factor <= room), 1)
    width, height = (-(-side // reduction) for side in header.stored_size)
    smaller = {"min_width": width, "min_height": height} if reduction > 1 else {}
    try:
        return np.asarray(simplejpeg.decode_jpeg(data, **smaller))
    except ValueError as error:
        if any(words in str(error).lower() for words in _LOST_PIXELS):
            raise
    # Stray bytes or rare chroma sampling: the pixels are all there, and Pillow reads them.
    return _rgb(Image.open(io.BytesIO(data)))


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image.convert("RGB"))
