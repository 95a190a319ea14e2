"""Training of the face detector."""

from .trainer import train_detector

__all__ = ["train_detector"]
