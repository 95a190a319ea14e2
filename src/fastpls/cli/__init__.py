"""The fastpls command.

Every command's module is imported to build the parser. Those modules therefore reach the library
through the lazy attributes of `fastpls`, so that `fastpls pose` does not import scikit-learn.
"""

import argparse
import os
import sys
from collections.abc import Sequence

import fastpls

from . import demo, evaluate, pose, pretrain, train

__all__ = ["main"]

_INTERRUPTED_STATUS = 130


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fastpls", description="Head pose by partial least squares.")
    parser.add_argument("--version", action="version", version=f"fastpls {fastpls.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {
        "demo": demo,
        "pose": pose,
        "train": train,
        "evaluate": evaluate,
        "pretrain": pretrain,
    }
    for name, module in commands.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, by default `sys.argv`, and return the exit status."""
    options = _build_parser().parse_args(arguments)
    try:
        return options.run_command(options)
    except BrokenPipeError:  # The reader closed the pipe. Leave nothing to flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(f"fastpls: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS
