"""Times fastpls beside its peers and its lower bounds, and writes a table and a chart."""

import argparse
import json
import re
from pathlib import Path

from tqdm import tqdm

from . import linear, report
from .case import LIBRARY_NAME, Case
from .runner import run_case
from .suite import MODULE_NAMES, collect_cases


def _parse_shape(text: str) -> linear.Shape:
    n_samples, n_features, n_targets, n_components = map(int, re.split("[,xX]", text))
    if n_targets < 1 or not 1 <= n_components <= min(n_samples - 1, n_features):
        raise ValueError
    return linear.Shape(n_samples, n_features, n_targets, n_components)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="the smaller cases, in float64 on one thread")
    add(
        "--shape",
        type=_parse_shape,
        metavar="SAMPLES,FEATURES,TARGETS,COMPONENTS",
        help="time this linear fit",
    )
    add("--modules", nargs="+", choices=MODULE_NAMES, default=MODULE_NAMES, help="default: all")
    add("--only", nargs="+", metavar="TEXT", help="cases whose name contains any of these")
    add("--threads", nargs="+", type=int, help="default: 1 2")
    add("--dtypes", nargs="+", choices=["float64", "float32"], help="default: both")
    add("--output", type=Path, default=Path("bench-results"), help="default: %(default)s")
    return parser.parse_args()


def _select_cases(options: argparse.Namespace) -> list[tuple[Case, int]]:
    dtypes = options.dtypes or ["float64", "float32"][: 2 - options.quick]
    threads = options.threads or [1, 2][: 2 - options.quick]
    if options.shape:
        cases = [linear.build_fit_case("linear-fit", options.shape, dtype) for dtype in dtypes]
    else:
        cases = collect_cases(options.modules, dtypes, quick=options.quick)
    selected = [case for case in cases if any(text in case.key for text in options.only or [""])]
    return [(case, count) for case in selected for count in case.threads or threads]


def _write_results(
    results: list[report.Result], failures: list[str], output_directory: Path
) -> str:
    text = "\n\n".join([report.describe_machine(), report.format_summary(results), *failures])
    (output_directory / "results.md").write_text(f"{text}\n\n{report.format_details(results)}\n")
    (output_directory / "results.json").write_text(json.dumps([r._asdict() for r in results]))
    return text


def main() -> int:
    options, results, failures, text = _parse_arguments(), [], [], "No case has such a name."
    options.output.mkdir(parents=True, exist_ok=True)
    for case, threads in tqdm(_select_cases(options), unit=" cases", disable=None):
        measurements, failed = run_case(case, threads, 3 if options.quick else 5)
        failures += failed
        if LIBRARY_NAME in measurements:
            results.append(report.Result(case.group, case.name, case.dtype, threads, measurements))
        # A stopped run keeps its results.
        text = _write_results(results, failures, options.output)
    report.draw_chart(results, options.output / "chart.png")
    print(f"{text}\n\nThe details of each implementation are in {options.output / 'results.md'}")
    return int(bool(failures) or not results)


if __name__ == "__main__":
    raise SystemExit(main())
