"""Writing frames as an MP4 that browsers play: H.264, 4:2:0, with its index first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from roikit.utils.outputs import MARK, VIDEO, atomic_write

_TIME_BASE = Fraction(1, 90_000)
_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's numbers. Untagged, players guess the colours from the size
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "22"}


@contextmanager
def video_writer(path: Path, rate: Fraction) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yield a function that appends (H, W, 3) pixels, to be shown at that time in seconds."""
    with (
        atomic_write(path, VIDEO) as temporary,
        av.open(str(temporary.absolute()), "w", "mp4", {"movflags": "faststart"}) as container,
    ):

        def append(pixels: np.ndarray, time: float) -> None:
            height, width = pixels.shape[:2]
            even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
            if not container.streams.video:
                _add_stream(container, even.shape[1], even.shape[0], rate)
            frame = av.VideoFrame.from_ndarray(even, format="rgb24")
            frame = frame.reformat(
                format="yuv420p", dst_colorspace="itu709", dst_color_range="MPEG"
            )
            frame.pts, frame.time_base = round(time / _TIME_BASE), _TIME_BASE
            container.mux(container.streams.video[0].encode(frame))

        yield append
        for stream in container.streams.video:
            container.mux(stream.encode(None))


def _add_stream(container: OutputContainer, width: int, height: int, rate: Fraction) -> None:
    stream = container.add_stream("h264", rate.limit_denominator(1001), _ENCODER_OPTIONS)
    stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
    stream.metadata["handler_name"] = MARK
    codec = stream.codec_context
    codec.time_base, codec.max_b_frames = _TIME_BASE, 0  # B-frames misstate a varying rate's length
    codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
    codec.color_range = _LIMITED_RANGE
