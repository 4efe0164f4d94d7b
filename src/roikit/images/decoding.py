"""Reading image files as upright 8-bit RGB, and writing them."""

import io
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from roikit.errors import DataError
from roikit.images.orientation import Orientation
from roikit.images.resizing import Size
from roikit.utils import limits
from roikit.utils.files import StrPath, atomic_write, unreadable_error

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".jp2", ".ppm", ".pgm", ".pnm"),
)
_FORMATS = (
    *("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF"),
    *("AVIF", "JPEG2000", "QOI", "PCX", "TGA"),
)

# What each kind of picture that Pillow cannot decode is called.
_UNSUPPORTED = {
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"), "camera raw"),
    ".jxl": "JPEG XL",
    ".dcm": "DICOM",
    ".exr": "OpenEXR",
    ".psd": "Photoshop",
    ".svg": "SVG",
}
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")

# These count only where labels name them: they often lie beside a converted copy.
RARE_SUFFIXES = (".gif", ".tga", ".pcx", ".qoi", ".pbm", ".j2k", *_UNSUPPORTED)

# The transform that makes stored pixels upright, for each value of the EXIF orientation tag.
_EXIF_ORIENTATIONS = {
    1: Orientation(),
    2: Orientation(flip_x=True),
    3: Orientation(flip_x=True, flip_y=True),
    4: Orientation(flip_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_x=True),
    7: Orientation(transpose=True, flip_x=True, flip_y=True),
    8: Orientation(transpose=True, flip_y=True),
}

# libjpeg's messages for lost pixels. Most decoders silently fill the gap with grey.
_LOST_PIXEL_MESSAGES = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")

_SMALL_FILE_BYTES = 2**19

# Our pixel limit, which is below Pillow's hard limit, replaces its warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


@dataclass(frozen=True)
class Header:
    stored_size: Size  # before the EXIF orientation is applied
    orientation: int  # the EXIF tag, 1 to 8
    mode: str  # Pillow's, such as RGB
    has_more_pages: bool = False  # only the first page or frame is decoded

    @property
    def size(self) -> Size:
        """The size of the upright image."""
        return _EXIF_ORIENTATIONS[self.orientation].apply_size(self.stored_size)

    def upright_boxes(self, stored: np.ndarray) -> np.ndarray:
        """(N, 4) boxes drawn on the stored pixels, moved onto the upright image."""
        return _EXIF_ORIENTATIONS[self.orientation].apply_boxes(stored, self.stored_size)

    def upright_pixels(self, stored: np.ndarray) -> np.ndarray:
        return _EXIF_ORIENTATIONS[self.orientation].apply_image(stored)


def read_header(path: StrPath) -> Header:
    with _open_image(path) as image:
        return _header_of(image)


def has_16_bits(path: StrPath) -> bool:
    with _open_image(path) as image:
        # Pillow opens 16-bit colour as plain RGB; only its decoder's arguments tell.
        return image.mode.startswith("I") or any(";16" in str(tile[3]) for tile in image.tile)


def decode(path: StrPath, min_size: Size | None = None) -> np.ndarray:
    """(H, W, 3) uint8 RGB, upright. A large JPEG may be downscaled, but not below `min_size`."""
    if (pixels := _decode_simple_jpeg(path, min_size)) is not None:
        return pixels
    return _decode_any(path, None, min_size)


def decode_bytes(data: bytes, name: str = "the image") -> np.ndarray:
    """What `decode` gives for a file with this content. Errors call it by `name`."""
    return _decode_any(name, data, None)


def from_pil(image: Image.Image) -> np.ndarray:
    """(H, W, 3) uint8 RGB, upright."""
    return _header_of(image).upright_pixels(_to_rgb(image))


def save(path: StrPath, pixels: np.ndarray) -> None:
    with atomic_write(path) as scratch:
        Image.fromarray(pixels).save(scratch, quality=92)


def _decode_any(path: StrPath, data: bytes | None, min_size: Size | None) -> np.ndarray:
    with _open_image(path, data) as image:
        header = _header_of(image)
        if header.mode in ("RGB", "L") and image.format in ("JPEG", "MPO"):
            pixels = _decode_jpeg(data or Path(path).read_bytes(), header, min_size)
        else:
            pixels = _to_rgb(image)
    return header.upright_pixels(pixels)


@contextmanager
def _open_image(path: StrPath, data: bytes | None = None) -> Iterator[ImageFile.ImageFile]:
    """Opens an image file, or its `data`, and converts its decoder's errors to `DataError`."""
    try:
        with Image.open(path if data is None else io.BytesIO(data), formats=_FORMATS) as image:
            # A raw file is a TIFF whose first page is a thumbnail.
            if image.format == "TIFF" and os.path.splitext(path)[1].lower() in _UNSUPPORTED:
                raise UnidentifiedImageError
            if image.width * image.height > limits.PIXELS_PER_IMAGE:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        message = f"the image has more than the limit of {limits.PIXELS_PER_IMAGE:,} pixels"
        raise DataError.of("too-large", path, message) from None
    except UnidentifiedImageError:
        cause = _why_unknown(path, data)
        raise DataError.of("bad-image", path, f"cannot decode it: {cause}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise unreadable_error(path, error) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise DataError.of("bad-image", path, f"cannot decode the image: {error}") from None


def _why_unknown(path: StrPath, data: bytes | None) -> str:
    with open(path, "rb") if data is None else io.BytesIO(data) as file:
        is_heic = file.read(12)[4:].startswith(_HEIC_BRANDS)  # phones also call these .jpg
    kind = "HEIC" if is_heic else _UNSUPPORTED.get(os.path.splitext(path)[1].lower())
    if kind is None:
        return "not an image"
    return f"{kind} is not supported; convert it to a JPEG or PNG with the same stem"


def _header_of(image: Image.Image) -> Header:
    # Asking a PNG for EXIF data that it lacks would decode it, and Pillow orients a TIFF itself.
    has_exif = "exif" in image.info and image.format != "TIFF"
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
    orientation = orientation if orientation in _EXIF_ORIENTATIONS else 1
    # A camera's MPO holds previews of the same picture.
    has_more_pages = image.format != "MPO" and getattr(image, "is_animated", False)
    return Header(image.size, orientation, image.mode, has_more_pages)


def _decode_simple_jpeg(path: StrPath, min_size: Size | None) -> np.ndarray | None:
    """A small, valid JPEG without EXIF data, else None. Going through Pillow is 20% slower."""
    try:
        with open(path, "rb", buffering=0) as file:
            is_small = os.fstat(file.fileno()).st_size <= _SMALL_FILE_BYTES
            data = file.readall() if is_small else b""
        if not data.startswith(b"\xff\xd8") or b"Exif\0" in data:
            return None
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        if colour_space not in ("YCbCr", "Gray") or width * height > limits.PIXELS_PER_IMAGE:
            return None
        return _decode_jpeg(data, Header((width, height), 1, "RGB"), min_size)
    except (OSError, ValueError, KeyError):  # the general path reports the error
        return None


def _decode_jpeg(data: bytes, header: Header, min_size: Size | None) -> np.ndarray:
    # libjpeg scales by any number of eighths, but only 1/2, 1/4 and 1/8 have fast kernels.
    min_width, min_height = min_size or header.size
    max_reduction = min(header.size[0] / min_width, header.size[1] / min_height)
    reduction = next((factor for factor in (8, 4, 2) if factor <= max_reduction), 1)
    width, height = (math.ceil(side / reduction) for side in header.stored_size)
    options = {"min_width": width, "min_height": height} if reduction > 1 else {}
    try:
        return np.asarray(simplejpeg.decode_jpeg(data, **options))
    except ValueError as error:
        if any(message in str(error).lower() for message in _LOST_PIXEL_MESSAGES):
            raise
    # Stray bytes or rare chroma sampling: the pixels are all there, and Pillow reads them.
    return _to_rgb(Image.open(io.BytesIO(data)))


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image.convert("RGB"))
