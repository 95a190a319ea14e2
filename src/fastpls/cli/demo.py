"""Estimate and draw the pose of a sample portrait."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import fastpls

from .files import check_output, write_image


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    default_output = Path("fastpls-demo.png")
    parser.add_argument(
        "-o", "--output", type=Path, default=default_output, help="default: %(default)s"
    )


def run_command(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    from skimage.data import astronaut

    check_output(options.output)
    portrait = astronaut()
    faces = fastpls.PoseEstimator.pretrained().estimate(portrait, fastpls.detect_faces)
    face = faces[int(faces.confidence.argmax())]
    write_image(fastpls.draw_pose(portrait, face), options.output)
    (yaw, pitch, roll), confidence = face.angles[0], face.confidence[0]
    angles = f"yaw {yaw:+.1f}, pitch {pitch:+.1f}, roll {roll:+.1f} degrees"
    print(f"{angles}; confidence {confidence:.2f}")
    print(f"Wrote {options.output}. For your own images: fastpls pose photo.jpg --draw out")
    return 0
