"""Seeded faults on three brokers: ``python -m benchmarks.faults [--faults N] [--seed 0]``."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import print_table
from benchmarks.join_faults import JoinFaultRun
from scripts.broker import KafkaCluster
from tests.support.fault_injection import FaultRun, run_faults

#: Each run, and its default number of faults.
RUNS = {"counts": (FaultRun, 200), "join": (JoinFaultRun, 30)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, help="by default 200, and 30 for the join")
    parser.add_argument("--only", choices=RUNS, help="by default, both in turn")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--directory", type=Path, help="keep the logs and the state here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = options.directory or Path(temporary)
        directory.mkdir(exist_ok=True)
        with KafkaCluster(directory) as cluster:
            results = [
                result
                for name, (run, count) in RUNS.items()
                if options.only in (None, name)
                for result in run_faults(
                    cluster, directory, options.faults or count, options.seed, run
                )
            ]
    rows = [
        (
            name,
            faults.total(),
            ", ".join(f"{n} {f}" for f, n in faults.most_common()),
            f"{n:,}",
            is_exact,
        )
        for name, faults, n, is_exact in results
    ]
    print_table("Faults", ["deployment", "faults", "kinds", "documents", "counts right"], rows)
    raise SystemExit(not all(is_exact for *_, is_exact in results))


if __name__ == "__main__":
    main()
