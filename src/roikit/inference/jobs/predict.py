"""`roikit predict`: many inputs to several outputs. A bad input is reported and left out."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from roikit import images, video
from roikit.datasets import load
from roikit.datasets.discovery.location import dataset_root, existing_path
from roikit.detections import Detections
from roikit.errors import DataError, SettingsError
from roikit.inference.jobs import outputs, prelabelling
from roikit.inference.jobs.coco_results import coco_writer
from roikit.inference.jobs.outputs import Input
from roikit.inference.pipeline import Pipeline, Prediction, PredictOptions
from roikit.inference.sources import ANNOTATED_VIDEO_SUFFIX, StillImage, expand, files_in
from roikit.roidb import RoiDB
from roikit.settings.data import OutputFormat
from roikit.utils.console import say, track
from roikit.utils.outputs import COCO_RESULTS, COUNTS, DETECTIONS, VIDEO, check_output
from roikit.utils.threads import prefetch
from roikit.viz.drawing import draw_boxes

_DETECTIONS_NAME = "detections.json"


def dataset_inputs(sources: Sequence[str]) -> tuple[RoiDB, list[Input]]:
    """The dataset that gives the sources their ids, and their images. One may be its label file."""
    if len(sources) == 1 and sources[0].lower().endswith(".json"):
        db = load(sources[0])
        return db, find_inputs(db.paths)
    inputs = find_inputs(sources)
    if any(video.is_video(image.source) for image in inputs):
        raise SettingsError("--coco is for a dataset's images, and not for a video's frames")
    folder = os.path.commonpath([os.path.dirname(image.name) for image in inputs])
    return load(dataset_root(Path(folder))), inputs


def find_inputs(sources: Sequence[str]) -> list[Input]:
    """The files and cameras that `sources` name. A number is a camera, unless a path has it."""
    cameras = [name for name in sources if name.isdecimal() and not os.path.exists(name)]
    named = (expand(name) or [Path(name)] for name in sources if name not in cameras)
    paths = [existing_path(path) for group in named for path in group]
    files = [file for path in paths for file in (files_in(path) if path.is_dir() else [path])]
    # `*.jpg` also matches the drawings of an earlier run, which this one may replace.
    photos = [file for file in files if not file.name.endswith(images.DRAWING_SUFFIX)]
    folders = [path if path.is_dir() else path.parent for path in paths]
    if len({folder.anchor for folder in folders}) > 1:
        raise SettingsError("the images lie on several drives; give one drive's at a time")
    if len(cameras) > 1:
        raise SettingsError("give one camera at a time")
    root = os.path.commonpath(folders) if folders else ""
    inputs = [Input(file, file.relative_to(root)) for file in dict.fromkeys(photos or files)]
    return inputs + [Input(int(number), Path(f"camera-{number}")) for number in cameras]


@dataclass(frozen=True)
class Destinations:
    """The output files and folders of a job."""

    out: Path | None
    labels: OutputFormat | None
    csv: Path | None
    json: bool
    coco: tuple[Path, RoiDB] | None = None  # the file, and the dataset whose ids it takes

    @property
    def is_one_video(self) -> bool:
        """Whether `out` names the annotated video itself, and not a folder."""
        return self.out is not None and video.is_video(self.out)

    def video_path(self, source: Input) -> Path | None:
        if self.out is None or self.is_one_video:
            return self.out
        return self.out / f"{source.relative_path}{ANNOTATED_VIDEO_SUFFIX}"

    def check(self, inputs: Sequence[Input], options: PredictOptions) -> None:
        """Raise unless these destinations and options suit the inputs."""
        num_videos = sum(video.is_video(source.source) for source in inputs)
        if not num_videos and (options.track or options.every > 1):
            raise SettingsError("--track and --every are for a video or a camera")
        if num_videos and self.labels:
            raise SettingsError("--labels is for images, and not for a video's frames")
        if self.out and self.is_one_video:
            if not len(inputs) == num_videos == 1:
                raise SettingsError(f"--out {self.out} suits one video alone; name a folder")
            if self.out.suffix.lower() != ".mp4":
                raise SettingsError(f"the annotated video is an .mp4 file, not {self.out}")
        self._check_nothing_is_lost(inputs)

    def _check_nothing_is_lost(self, inputs: Sequence[Input]) -> None:
        files = [source.name for source in inputs]
        if self.coco:
            check_output(self.coco[0], COCO_RESULTS)
        if self.csv:
            check_output(self.csv, COUNTS, files)
        if self.out and not self.is_one_video:
            if self.out.exists() and not self.out.is_dir():
                raise DataError.of("not-empty", self.out, "this is a file; --out names a folder")
            if not self.labels:
                check_output(self.out / _DETECTIONS_NAME, DETECTIONS)
        for source in inputs:
            if video.is_video(source.source) and (path := self.video_path(source)):
                check_output(path, VIDEO, files)


class PredictJob:
    def __init__(self, pipeline: Pipeline, destinations: Destinations) -> None:
        self.pipeline, self.destinations = pipeline, destinations
        self.num_failed = 0
        self._writers: list[outputs.OutputWriter] = []
        self._write_counts: outputs.CountWriter = lambda *_: None

    def select(self, inputs: list[Input], count: int | None) -> list[Input]:
        """The inputs to work on: at most `count`, and unlabelled if labels are to be written."""
        out, label_format = self.destinations.out, self.destinations.labels
        if out and label_format:
            files = {Path(image.name): image.relative_path for image in inputs}
            unlabelled = prelabelling.unlabelled(files, out, label_format)
            inputs = [Input(*paths) for paths in unlabelled.items()]
        if count is None:
            return inputs
        if any(video.is_video(source.source) for source in inputs):
            raise SettingsError("--next chooses among images, and not among a video's frames")
        unfiltered = Pipeline(self.pipeline.backend, replace(self.pipeline.options, min_score=0))
        scored: list[Input] = []

        def results() -> Iterator[Detections]:
            for image, prediction in self._predict_images(unfiltered, inputs, "Choosing"):
                scored.append(image)
                yield prediction.detections

        return [scored[row] for row in prelabelling.most_informative(results(), count)]

    def run(self, inputs: list[Input]) -> None:
        """Detect in the images and then in the videos, and write all outputs."""
        stills = [source for source in inputs if not video.is_video(source.source)]
        videos = [source for source in inputs if video.is_video(source.source)]
        with ExitStack() as stack:
            self._open_outputs(stills, bool(videos), stack)
            for image, prediction in self._predict_images(self.pipeline, stills, "Detecting"):
                self._write_image(image, prediction)
            for source in videos:
                try:
                    self._process_video(source)
                except DataError as error:
                    self._report(error)

    def _open_outputs(self, stills: list[Input], has_video: bool, stack: ExitStack) -> None:
        to, classes, writers = self.destinations, self.pipeline.backend.classes, []
        if to.out and to.labels:
            paths = [image.relative_path for image in stills]
            writers += [outputs.label_writer(to.out, to.labels, classes, paths)] if paths else []
        elif to.out and not to.is_one_video:
            writers.append(outputs.json_file_writer(to.out / _DETECTIONS_NAME))
        if to.coco:
            writers.append(coco_writer(*to.coco, classes, stills))
        if to.json:
            writers.append(outputs.json_writer(sys.stdout))
        self._writers = list(map(stack.enter_context, writers))
        if to.csv:
            by_frame = has_video and not self.pipeline.options.track
            self._write_counts = stack.enter_context(outputs.csv_writer(to.csv, classes, by_frame))

    def _predict_images(
        self, pipeline: Pipeline, stills: list[Input], title: str
    ) -> Iterator[tuple[Input, Prediction]]:
        by_path = {Path(image.name): image for image in stills}
        pixel_range = pipeline.backend.pixel_range

        def decoded() -> Iterator[tuple[StillImage, np.ndarray]]:
            workers = 0 if pipeline.options.tile else 1  # such scenes are too large to queue
            attempts = prefetch(partial(_try_decoding, pixel_range), by_path, workers)
            for path, pixels in zip(track(by_path, title), attempts, strict=True):
                if isinstance(pixels, DataError):
                    self._report(pixels)
                else:
                    yield StillImage(path, pixel_range), pixels

        for prediction in pipeline.predict(decoded()):
            assert prediction.detections.path is not None
            yield by_path[prediction.detections.path], prediction

    def _write_image(self, image: Input, prediction: Prediction) -> None:
        to, counts = self.destinations, Counter(prediction.detections.names)
        if to.out and not to.labels:
            outputs.save_visualisation(to.out, image, prediction)
        for write in self._writers:
            write(image, prediction)
        self._write_counts(image, counts, None)
        if not (to.json or to.coco):
            print(f"{image.name}: {_describe(counts)}")

    def _process_video(self, source: Input) -> None:
        """Write each frame's outputs, and then sum up. Ctrl-C is how a camera's video ends."""
        is_tracked, num_frames = self.pipeline.options.track, 0
        most_at_once: Counter[str] = Counter()
        name_by_id: dict[int, str] = {}
        with self.pipeline.open_video(source.source) as reader, ExitStack() as stack:
            add_frame = None
            if path := self.destinations.video_path(source):
                from roikit.video.writer import video_writer

                rate = reader.rate / self.pipeline.options.every
                add_frame = stack.enter_context(video_writer(path, rate))
            if isinstance(source.source, int):
                say("Press Ctrl-C to finish")
                stack.enter_context(suppress(KeyboardInterrupt))
            for prediction in self.pipeline.predict_video(reader):
                frame, num_frames = prediction.detections, num_frames + 1
                if add_frame:
                    add_frame(
                        draw_boxes(prediction.pixels, frame.overlay(), min_size=0), frame.time or 0
                    )
                for write in self._writers:
                    write(source, prediction)
                if frame.ids is None:
                    self._write_counts(source, Counter(frame.names), frame)
                    most_at_once |= Counter(frame.names)
                else:
                    name_by_id |= zip(frame.ids.tolist(), frame.names, strict=True)

        show = partial(print, file=sys.stderr if self.destinations.json else sys.stdout)
        if is_tracked:
            self._write_counts(source, Counter(name_by_id.values()), None)
            show(f"{source.name}: {_describe(Counter(name_by_id.values()))} in {num_frames} frames")
        else:
            show(
                f"{source.name}: {num_frames} frames, with at most {_describe(most_at_once)} in one"
            )

    def _report(self, error: DataError) -> None:
        print(f"error: {error}", file=sys.stderr)
        self.num_failed += 1


def _try_decoding(pixel_range: images.PixelRange, path: Path) -> np.ndarray | DataError:
    try:
        return images.decode(path, pixel_range=pixel_range)
    except DataError as error:
        return error


def _describe(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"
