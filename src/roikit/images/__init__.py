"""Decoding, orienting and resizing images. Sizes here are `(width, height)`."""

from roikit.images.decoding import RARE_SUFFIXES as RARE_SUFFIXES
from roikit.images.decoding import SUFFIXES as SUFFIXES
from roikit.images.decoding import Header as Header
from roikit.images.decoding import decode as decode
from roikit.images.decoding import decode_bytes as decode_bytes
from roikit.images.decoding import from_pil as from_pil
from roikit.images.decoding import has_16_bits as has_16_bits
from roikit.images.decoding import read_header as read_header
from roikit.images.decoding import save as save
from roikit.images.resizing import Size as Size
from roikit.images.resizing import fitted_size as fitted_size
from roikit.images.resizing import resize as resize
