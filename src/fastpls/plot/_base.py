"""The base class of displays, and text and style helpers."""

from typing import Any, Self

from .._utils.validation import Array, import_extra

MARKER_AREA = 18
REFERENCE_LINE_STYLE = {"color": "0.45", "linewidth": 0.8, "linestyle": ":"}


class Display:
    """Data that can be drawn on matplotlib axes."""

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for the matplotlib call that draws the data.

        Returns
        -------
        self
            With `ax_` and `figure_` set.

        Examples
        --------
        >>> from fastpls import plot
        >>> display = plot.PredictionDisplay.from_predictions([1, 2, 3], [1, 2, 4])
        >>> display.plot(color="black").ax_.get_xlabel()
        'measured'
        """
        if ax is None:
            ax = import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax, kwargs)
        return self

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        raise NotImplementedError


def merge_style(kwargs: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """Return `defaults` overridden by the user's `kwargs`, which may use matplotlib's aliases."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    overridden = normalize_kwargs(kwargs, Line2D)
    return {name: value for name, value in defaults.items() if name not in overridden} | kwargs


def escape_text(value: Any) -> str:
    """Return `value` as text that matplotlib does not parse as mathematics."""
    return str(value).replace("$", r"\$")


def annotate_points(ax: Any, points: Array, labels: dict[int, Any]) -> None:
    """Write each label beside the point of its index, unless it would cover another label.

    A label goes on the side where it stays inside the axes and covers fewer of `points`.
    """
    ax.autoscale_view()
    pixels, frame = ax.transData.transform(points), ax.get_window_extent()
    occupied: list[Any] = []

    def compute_overlap(text: Any) -> int:
        extent = text.get_window_extent().padded(2)
        is_outside = extent.x0 < frame.x0 or extent.x1 > frame.x1
        return extent.count_contains(pixels) + is_outside * len(points)

    for index, label in labels.items():
        style = {"textcoords": "offset points", "va": "center", "fontsize": "x-small"}
        candidates = [
            ax.annotate(escape_text(label), points[index], (offset, 0), ha=alignment, **style)
            for offset, alignment in [(5, "left"), (-5, "right")]
        ]
        text, rejected = sorted(candidates, key=compute_overlap)
        rejected.remove()
        if text.get_window_extent().count_overlaps(occupied):
            text.remove()
        else:
            occupied.append(text.get_window_extent())
