"""The papers' experiments, on Pointing'04 or on any labeled faces."""

from .experiment import METHODS, Experiment, Row
from .table import format_table

__all__ = ["METHODS", "Experiment", "Row", "format_table"]
