"""The benchmark suite. Run `python -m bench --help` in the source directory."""
