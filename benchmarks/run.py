"""Run the benchmarks named on the command line, or all of them, and print Markdown.

Each module in this directory lists its benchmarks in the dict BENCHMARKS, and imports peer
libraries lazily.
"""

import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    benchmarks = {}
    for path in sorted(Path(__file__).parent.glob("*.py")):
        if "\nBENCHMARKS = " in path.read_text("utf-8"):
            benchmarks |= import_module(path.stem).BENCHMARKS
    names = sys.argv[1:] or benchmarks
    if unknown := set(names) - set(benchmarks):
        sys.exit(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(benchmarks)}")
    for name in names:
        print(f"\n## {name}")
        benchmarks[name]()
