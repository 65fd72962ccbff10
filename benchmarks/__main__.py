"""Run every benchmark, each in a separate process, and print Markdown tables.

    python -m benchmarks [CORPUS ...] [--only NAME ...]

A corpus is a JSON Lines file, or a directory of them. Without any, text is generated, and the
benchmarks that need particular corpora are skipped.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.accuracy import SIZES


def plan_benchmarks(files: list[Path]) -> dict[str, list[Path] | None]:
    """Return each benchmark's arguments, or ``None`` if its corpora are missing."""
    files_by_name = {file.name.split(".")[0]: file for file in files}

    def find_corpora(*names: str) -> list[Path] | None:
        return (
            [files_by_name[name] for name in names] if files_by_name.keys() >= set(names) else None
        )

    directory = find_corpora(*SIZES) and [files_by_name["ag_news"].parent]
    return {
        "speed": files,
        "commands": find_corpora("reddit_headlines", "reuters21578") or [],
        "interfaces": [],
        "kafka_speed": find_corpora("reddit_headlines") or files[:1],
        "record_formats": find_corpora("ag_news") or [],
        "service": [],
        "serving": find_corpora("banking77") or [],
        "late_labels": find_corpora("banking77"),
        "dashboard": [],
        "accuracy": directory,
        "classifier_speed": directory,
        "label_regimes": directory,
        "forgetting": directory,
        "drift": directory,
        "incidents": directory,
        "scores": find_corpora("reuters21578", "thucnews_titles", "ag_news", "banking77"),
        "end_to_end": find_corpora("ag_news", "thucnews_titles"),
        "soak": [],
        "faults": [],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=plan_benchmarks([]), default=plan_benchmarks([])
    )
    options = parser.parse_args()
    file_groups = (
        sorted(path.glob("*.jsonl*")) if path.is_dir() else [path] for path in options.corpora
    )
    arguments, failed = plan_benchmarks([file for files in file_groups for file in files]), []
    for name in options.only:
        print(f"\n## {name}", flush=True)
        if (corpus_paths := arguments[name]) is None:
            print("\nSkipped: it needs the corpora that docs/benchmarks.md lists.")
        elif subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *corpus_paths]).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
