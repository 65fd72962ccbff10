"""Whole processes: `streamsel rank` beside a Polars script, and a command's start-up.

    python -m benchmarks.commands [CORPUS ...] [--documents N] [--directory DIRECTORY]

Each document joins the halves of two documents of a class, so that few are equal. A corpus gives at
most `MAX_CHARACTERS` of text, and its classes beyond the 15 largest become one. Both programs use
all cores and their default settings.
"""

import argparse
import collections
import compileall
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

import streamsel
from benchmarks.common import Corpus, generate_corpus, load_corpus, print_table

MAX_CLASSES = 16
MAX_CHARACTERS = 600_000_000
LENGTH_FACTOR = 5
FORMATS = ("csv", "ndjson", "parquet")
POLARS_SCRIPT = r"""
import sys
import polars as pl
terms = pl.col("text").str.to_lowercase().str.extract_all(r"\w+").list.unique()
frame = getattr(pl, "scan_" + sys.argv[1].rpartition(".")[2])(sys.argv[1])
counts = frame.select("label", term=terms).explode("term").group_by("term", "label").len()
print(counts.collect(engine="streaming").height)
"""


# A small parent, since a child's peak memory starts from that of the process that forked it.
TIMER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)
"""


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.2f} ({self.cpu_seconds:.2f})"


def join_halves(corpus: Corpus, document_count: int) -> pl.DataFrame:
    """Return documents that each join the halves of two documents of a class."""
    largest = dict(collections.Counter(corpus.labels).most_common(MAX_CLASSES - 1))
    halves = collections.defaultdict(list)
    for text, label in zip(corpus.texts, corpus.labels, strict=True):
        middle = text.find(" ", len(text) // 2) + 1 or len(text) // 2
        halves[label].append((text[:middle], text[middle:]))
    rng = random.Random(0)
    labels = rng.choices(corpus.labels, k=document_count)
    texts = [rng.choice(halves[label])[0] + rng.choice(halves[label])[1] for label in labels]
    names = [str(label) if label in largest and label != "" else "other" for label in labels]
    return pl.DataFrame({"text": texts, "label": names})


def write_files(corpus: Corpus, document_count: int, directory: Path) -> list[Path]:
    """Write one file per format, unless an earlier run has, and return the paths."""
    paths = [directory / f"{corpus.name}-{document_count}.{suffix}" for suffix in FORMATS]
    if not all(map(Path.exists, paths)):
        frame = join_halves(corpus, document_count)
        for suffix, path in zip(FORMATS, paths, strict=True):
            getattr(frame, f"write_{suffix}")(path)
    return paths


def measure_process(arguments: Sequence[object], **environment: str) -> Usage:
    """Run Python with ``arguments``. The CPU time includes all its threads and children."""
    command = [sys.executable, "-S", "-c", TIMER_SCRIPT, sys.executable, *map(str, arguments)]
    result = subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return Usage(*map(float, result.stdout.split()))


def make_rank_arguments(path: Path) -> list[object]:
    return ["-m", "streamsel", "rank", path]


def compare_file(path: Path, repeats: int) -> list[object]:
    """Return the fastest of ``repeats`` interleaved runs of each program, and their ratios."""
    runs = [
        (
            measure_process(make_rank_arguments(path)),
            measure_process(["-c", POLARS_SCRIPT, path]),
        )
        for _ in range(repeats)
    ]
    rank, polars = map(min, zip(*runs, strict=True))
    wall_ratio = polars.wall_seconds / rank.wall_seconds
    ratios = f"{wall_ratio:.2f}× ({polars.cpu_seconds / rank.cpu_seconds:.2f}×)"
    return [path.name, f"{path.stat().st_size / 1e6:,.0f}", rank, polars, ratios]


def compare_lengths(path: Path, repeats: int) -> Iterator[list[object]]:
    """Yield the gain from threads, and the peak memory, on a CSV file and on a longer copy."""
    with tempfile.TemporaryDirectory() as directory:
        header, _, rows = path.read_bytes().partition(b"\n")
        with (long_path := Path(directory, "long.csv")).open("wb") as file:
            file.writelines([header, b"\n", *[rows] * LENGTH_FACTOR])
        del rows
        for each in (path, long_path):
            arguments = make_rank_arguments(each)
            runs = [
                (measure_process(arguments, STREAMSEL_THREADS="1"), measure_process(arguments))
                for _ in range(repeats)
            ]
            one, threaded = map(min, zip(*runs, strict=True))
            size, gain = each.stat().st_size / 1e6, one.wall_seconds / threaded.wall_seconds
            yield [f"{size:,.0f}", one, threaded, f"{gain:.2f}×", f"{threaded.peak_megabytes:.0f}"]


def measure_start_up(directory: Path, repeats: int) -> list[list[object]]:
    """Time `rank` on a small file: with an empty cache of compiled kernels, and then with it."""
    path = write_files(generate_corpus(100, 10), 100, directory)[0]
    with tempfile.TemporaryDirectory() as site_directory:
        # A copy, because kernels are also loaded from the package's own directory.
        source, target = Path(streamsel.__file__).parent, Path(site_directory, "streamsel")
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        compileall.compile_dir(target, quiet=1)  # As an install does.
        first, *later = (
            measure_process(["-P", *make_rank_arguments(path)], PYTHONPATH=site_directory)
            for _ in range(1 + repeats)
        )
    help_runs = [measure_process(["-m", "streamsel", "--help"]) for _ in range(repeats)]
    return [["`--help`", min(help_runs)], ["`rank`", min(later)], ["`rank`, first run", first]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument("--documents", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--directory", type=Path, help="Keep the files here, for later runs.")
    options = parser.parse_args()
    corpora = list(map(load_corpus, options.corpora)) or [
        generate_corpus(20_000, word_count, MAX_CLASSES) for word_count in (20, 300)
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, paths = options.directory or Path(temporary_directory), []
        for corpus in corpora:
            max_documents = MAX_CHARACTERS * len(corpus.texts) // sum(map(len, corpus.texts))
            paths += write_files(corpus, min(options.documents, max_documents), directory)
        measure_process(make_rank_arguments(paths[0]))  # Compile the kernels.
        print_table(
            "Whole processes: seconds of wall time (and of CPU time)",
            ["file", "MB", "`rank`", "Polars", "speed-up"],
            (compare_file(path, options.repeats) for path in paths),
        )
        header = ["MB", "one thread", "all cores", "gain", "peak memory, MB"]
        print_table("Threads and memory", header, compare_lengths(paths[0], options.repeats))
        rows = measure_start_up(directory, options.repeats)
        print_table("Start-up: seconds of wall time (and of CPU time)", ["command", "time"], rows)


if __name__ == "__main__":
    main()
