"""Estimate head poses in images, directories or videos."""

import math
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import fastpls

from .._utils.validation import check_real
from ..vision.result import PoseResult
from ..vision.tracking import DEFAULT_THRESHOLD
from ..vision.video import Frame, Video, open_video_writer
from .console import create_progress_bar, print_message
from .detectors import add_detector_argument, load_detector
from .files import (
    IMAGE_ANNOTATION_SUFFIX,
    MEDIA_SUFFIXES,
    VIDEO_ANNOTATION_SUFFIX,
    check_output,
    find_media_files,
    is_video,
    write_image,
)
from .records import FORMATTERS, Record, create_records, get_column_names, write_records


def _parse_box(text: str) -> list[float]:
    try:
        x, y, width, height = map(float, text.replace(",", " ").split())
    except ValueError:
        raise ArgumentTypeError(f"expected X,Y,WIDTH,HEIGHT, got {text!r}") from None
    return [x, y, width, height]


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    add, box_source = parser.add_argument, parser.add_mutually_exclusive_group()
    add("inputs", nargs="+", type=Path, metavar="PATH", help="an image, a directory or a video")
    box_source.add_argument(
        "--box",
        type=_parse_box,
        action="append",
        metavar="X,Y,W,H",
        help="a face's box, in the first frame of a video; may be repeated",
    )
    box_source.add_argument(
        "--boxes",
        type=Path,
        metavar="CSV",
        help="columns file, [frame,] and x, y, width, height or x1, y1, x2, y2",
    )
    add_detector_argument(box_source)
    add("--min-confidence", type=float, metavar="C", help="omit faces under this, from 0 to 1")
    add("--min-face-size", type=float, metavar="PIXELS", help="omit faces with a narrower box")
    add("--model", type=Path, help="from 'fastpls train' (default: the pretrained model)")
    add("-o", "--output", type=Path, help="the file to write (default: standard output)")
    add("--format", choices=FORMATTERS, help="default: json for a .json output, else csv")
    add("--draw", type=Path, metavar="DIR", help="write copies with boxes and axes here")
    add("--no-align", dest="align", action="store_false", help="use the boxes of images as given")
    add("--snap", action="store_true", help="give the nearest pose in the training labels")


def _load_estimator(path: Path | None) -> fastpls.PoseEstimator:
    estimator = fastpls.PoseEstimator.pretrained() if path is None else fastpls.load(path)
    if not isinstance(estimator, fastpls.PoseEstimator):
        raise ValueError(f"{path} contains a {type(estimator).__name__}, not a pose model.")
    return estimator


class _PoseJob:
    """One run of the command: its inputs, its model, and the count of inputs that failed."""

    def __init__(self, options: Namespace) -> None:
        if options.min_confidence is not None:
            check_real("--min-confidence", options.min_confidence, 0, 1, inclusive=True)
        if options.min_face_size is not None:
            check_real("--min-face-size", options.min_face_size, 0, math.inf, inclusive=True)
        self.options = options
        self.estimator = _load_estimator(options.model)
        self.detector = load_detector(options.detector, options.min_face_size or None)
        self.paths = find_media_files(options.inputs)
        self.video_paths = set(filter(is_video, self.paths))
        self.box_table = None if options.boxes is None else self._load_box_table(options.boxes)
        self.root = os.path.commonpath([os.path.abspath(path.parent) for path in self.paths])
        self.failure_count = 0

    def _load_box_table(self, csv_path: Path) -> fastpls.datasets.BoxTable:
        table = fastpls.datasets.BoxTable(csv_path)
        if not table.has_file_column and len(self.paths) > 1:
            raise ValueError(f"{csv_path} needs a file column, because there are several inputs.")
        if not any(path in table for path in self.paths):
            raise ValueError(f"{csv_path} names none of the inputs, such as {self.paths[0]}.")
        return table

    def _make_annotation_path(self, path: Path, suffix: str) -> Path:
        """Keep the input's whole name, so that no annotation replaces an input or another one."""
        annotation_path = self.options.draw / f"{os.path.relpath(path, self.root)}{suffix}"
        annotation_path.parent.mkdir(parents=True, exist_ok=True)
        return annotation_path

    def _select_faces(self, result: PoseResult) -> PoseResult:
        options = self.options
        is_confident = result.confidence >= (options.min_confidence or 0)
        result = result[is_confident & (result.boxes[:, 2] >= (options.min_face_size or 0))]
        if options.snap and len(result):
            result.angles = self.estimator.snap_angles(result.angles)
        return result

    def _report_no_face(self, path: Path) -> None:
        if self.box_table is not None and path not in self.box_table:
            print_message(f"{path}: no box in {self.options.boxes}.")
        else:
            print_message(f"{path}: no face found.")

    def _process_image(self, path: Path) -> Iterator[Record]:
        options, image = self.options, fastpls.read_image(path)
        if self.box_table is not None:
            boxes: Any = self.box_table.boxes_for(path)
        else:
            boxes = options.box or self.detector
        result = self._select_faces(self.estimator.estimate(image, boxes, align=options.align))
        if not len(result):
            self._report_no_face(path)
        yield from create_records(result, file=str(path))
        if options.draw:
            annotation_path = self._make_annotation_path(path, IMAGE_ANNOTATION_SUFFIX)
            write_image(fastpls.draw_pose(image, result), annotation_path)

    def _track_faces(self, path: Path, video: Video) -> Iterator[tuple[Frame, PoseResult]]:
        options = self.options
        settings: dict[str, Any] = {}
        boxes_by_frame: dict[int, Any] = {0: options.box} if options.box else {}
        if self.box_table is not None:
            boxes_by_frame = self.box_table.get_boxes_by_frame(path)
        if boxes_by_frame.keys() == {0}:  # Follow these faces, and detect only if all are lost.
            settings["detection_interval"] = None
        if options.min_confidence is not None:
            settings["threshold"] = min(options.min_confidence, DEFAULT_THRESHOLD)
        uses_detector = self.box_table is None or boxes_by_frame.keys() == {0}
        detector = self.detector if uses_detector else None
        tracker = fastpls.MultiFaceTracker(self.estimator, detector, **settings)
        for index, frame in enumerate(video.read_frames()):
            try:
                result = tracker.update(frame.pixels, boxes_by_frame.pop(index, None), frame.time)
            except ValueError as error:
                raise ValueError(f"{path}, frame {index}: {error}") from None
            yield frame, self._select_faces(result)
        if boxes_by_frame:
            raise ValueError(
                f"{options.boxes} has boxes for frame {min(boxes_by_frame)} of {path}, whose "
                f"frames are numbered from 0 to {index}."
            )

    def _process_video(self, path: Path) -> Iterator[Record]:
        has_face, write_frame, deferred_error = False, None, None
        with ExitStack() as stack:
            video = stack.enter_context(Video(path))
            progress = stack.enter_context(create_progress_bar(path.name, video.length, " frames"))
            try:
                for index, (frame, result) in enumerate(self._track_faces(path, video)):
                    has_face |= len(result) > 0
                    time, lost = round(frame.time, 4), int(not len(result))
                    yield from create_records(
                        result, file=str(path), frame=index, time=time, lost=lost
                    )
                    if self.options.draw:
                        write_frame = write_frame or stack.enter_context(
                            open_video_writer(
                                self._make_annotation_path(path, VIDEO_ANNOTATION_SUFFIX),
                                video.rate,
                            )
                        )
                        write_frame(fastpls.draw_pose(frame.pixels, result), frame.time)
                    progress.update()
            except ValueError as error:  # Keep the annotation of the frames that were decodable.
                deferred_error = error
        if deferred_error is not None:
            raise deferred_error
        if not has_face:
            self._report_no_face(path)

    def generate_records(self) -> Iterator[Record]:
        """Yield the records of every input. An input that fails is reported and skipped."""
        record_count = 0
        with create_progress_bar("Estimating", len(self.paths), " files") as progress:
            for path in self.paths:
                process = self._process_video if path in self.video_paths else self._process_image
                try:
                    for record in process(path):
                        record_count += 1
                        yield record
                except (ValueError, OSError, ImportError) as error:
                    self.failure_count += 1
                    prefix = "" if str(path) in str(error) else f"{path}: "
                    print_message(f"fastpls: error: {prefix}{error}")
                progress.update()
        if self.options.output is not None and not record_count:
            raise ValueError(f"No input could be read, so {self.options.output} was not written.")


def run_command(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    job, output = _PoseJob(options), options.output
    output_suffix = "" if output is None else output.suffix.lower()
    if output is not None:
        check_output(output, [options.boxes, options.model, *job.paths])
    if output_suffix in MEDIA_SUFFIXES:
        raise ValueError("--output takes a CSV or JSON file. For images, use --draw DIR.")
    output_format = options.format or ("json" if output_suffix == ".json" else "csv")
    columns = get_column_names(job.estimator.n_angles_, has_video=bool(job.video_paths))
    write_records(job.generate_records(), columns, output_format, output)
    return int(job.failure_count > 0)
