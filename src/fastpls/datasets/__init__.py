"""Labeled faces and face boxes: Pointing'04, and CSV files."""

from .boxes import BoxTable
from .faces import Faces
from .labels import load_faces, load_labels
from .pointing04 import load_pointing04

__all__ = ["BoxTable", "Faces", "load_faces", "load_labels", "load_pointing04"]
