"""Formats the results of an experiment as a text table."""

from collections.abc import Sequence

from .._utils.validation import Array
from ..vision.labels import ANGLE_NAMES
from .experiment import BAGS, LABELED, PERTURBED, SHIFTED, SNAPPED, Experiment, Row

SPLIT_TITLES = {"random": "random split", "unseen": "unseen people"}
# Al Haj et al., Tables 1 and 3 and section 4.1: Pointing'04, random split.
_PUBLISHED_RESULTS = {
    ("paper", LABELED): "6.56 / 6.61 (67.4% / 80.4%)",
    ("paper", BAGS): "7.94 / 9.35",
    ("paper-linear", LABELED): "11.29 / 10.52 (45.6% / 58.7%)",
    ("paper-linear", BAGS): "- / 11.68",
}
_CONDITION_NOTES = {
    SHIFTED: "boxes moved by a fifth of their width, with no alignment",
    BAGS: "least residual among the box and its shifts of 5% to 50%",
    PERTURBED: "off by up to 30% in x and y and 20% in size, then aligned",
    SNAPPED: "moved to the nearest pose in the training labels",
}


def _format_errors(errors: Array, accuracy: Array | None) -> str:
    text = " / ".join(f"{error:.2f}" for error in errors)
    if accuracy is None:
        return text
    return f"{text} ({' / '.join(f'{fraction:.1%}' for fraction in accuracy)})"


def _align_columns(header: list[str], body: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rows = [header, ["-" * width for width in widths], *body]
    return ["  ".join(map(str.ljust, cells, widths, strict=True)).rstrip() for cells in rows]


def _format_notes(experiment: Experiment, rows: Sequence[Row]) -> list[str]:
    splits, conditions = experiment.splits, {row.condition for row in rows}
    return [
        f"random split: {len(splits['random'])} shuffled folds; test people are also in training.",
        f"unseen people: {len(splits['unseen'])} folds by person."
        if "unseen" in splits
        else "There is no figure for unseen people: that needs a person column.",
        *(f"{name}: {note}." for name, note in _CONDITION_NOTES.items() if name in conditions),
    ]


def format_table(experiment: Experiment, rows: Sequence[Row], *, with_paper: bool = False) -> str:
    """Format the mean absolute errors of an experiment.

    Parameters
    ----------
    experiment : Experiment
        The experiment that produced `rows`.
    rows : sequence of Row
        Results of `Experiment.run`.
    with_paper : bool, default=False
        Whether to add the published figures, which are for Pointing'04.

    Returns
    -------
    str
        A table with one column for each split, and notes on the protocol.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls.datasets import Faces
    >>> from fastpls.vision.images import ImageFiles
    >>> yaw = np.array([[-30.0], [0], [30], [60]])
    >>> experiment = Experiment(Faces(ImageFiles("abcd"), np.ones((4, 4)), yaw, None), folds=2)
    >>> row = Row("pcr", "labelled boxes", {"random": yaw + 2})
    >>> format_table(experiment, [row]).splitlines()[4]
    'pcr     labelled boxes  2.00 (100.0%)'
    """
    header = ["method", "tested on", *(SPLIT_TITLES[split] for split in experiment.splits)]
    body = []
    for row in rows:
        errors = (experiment.compute_errors(row.predictions[split]) for split in experiment.splits)
        body.append([row.method, row.condition, *(_format_errors(*pair) for pair in errors)])
        if with_paper:
            body[-1].append(_PUBLISHED_RESULTS.get((row.method, row.condition), ""))
    angle_names = " / ".join(ANGLE_NAMES[: experiment.faces.angles.shape[1]])
    title = (
        f"Mean absolute error in degrees, {angle_names} (class accuracy, for labels on a grid). "
        f"{len(experiment.faces):,} faces."
    )
    table = _align_columns([*header, "paper"] if with_paper else header, body)
    return "\n".join([title, "", *table, "", *_format_notes(experiment, rows)])
