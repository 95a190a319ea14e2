"""Messages and progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def print_message(message: str) -> None:
    """Print a line without disturbing a progress bar."""
    tqdm.write(message, sys.stderr)


def create_progress_bar(description: str, total: int | None, unit: str) -> Any:
    """Return a progress bar that appears only on a terminal, after half a second."""
    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, delay=0.5)
