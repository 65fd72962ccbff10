"""The memory of `consume`, with default settings, over documents whose terms never stop being new.

python -m benchmarks.soak [--documents 10000000]
"""

import argparse
import tempfile
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.common import generate_corpus, print_table
from scripts.broker import ApacheKafka, find_free_ports
from tests.support.harness import fill_topic, spawn_process, wait_until

PARTITIONS, STEPS, BATCH = 4, 10, 50_000


def generate_documents(start, stop):
    for first in range(start, stop, BATCH):
        corpus = generate_corpus(min(BATCH, stop - first), words=15, seed=first)
        for number, (text, label) in enumerate(
            zip(corpus.texts, corpus.labels, strict=True), first
        ):
            # Spelled in letters, as a long number would become a placeholder.
            unique = str(number).translate(str.maketrans("0123456789", "bcdfghjklm"))
            yield {"text": f"{text} new{unique}", "label": label}


def run_soak(address, directory, size):
    (port,) = find_free_ports(1)
    fill_topic(address, "soak", [], PARTITIONS)
    flags = ["--bootstrap-servers", address, "--topic", "soak", "--state-dir", directory / "state"]
    process = spawn_process(directory / "log", "consume", *flags, "--http", port)

    def wait_for_metrics(counted):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        metrics = {sample.name: sample.value for family in families for sample in family.samples}
        return metrics if metrics["streamsel_documents_total"] == counted else None

    try:
        wait_until(lambda: "streamsel: reading" in (directory / "log").read_text(), 300)
        for step in range(STEPS):
            stop = size * (step + 1) // STEPS
            fill_topic(address, "soak", generate_documents(size * step // STEPS, stop), PARTITIONS)
            metrics = wait_until(lambda stop=stop: wait_for_metrics(stop), 600)
            disk = sum(file.stat().st_size for file in directory.glob("state/snapshots/*.snapshot"))
            yield [
                f"{value:,.0f}"
                for value in (
                    stop,
                    metrics["process_resident_memory_bytes"] / 1e6,
                    metrics["streamsel_terms"],
                    metrics["streamsel_evictions_total"],
                    metrics["process_open_fds"],
                    disk / 1e6,
                )
            ]
    finally:
        process.kill()
        process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=10_000_000)
    size = parser.parse_args().documents
    columns = ["documents", "resident MB", "terms", "evictions", "open files", "snapshots' MB"]
    with tempfile.TemporaryDirectory() as directory, ApacheKafka(Path(directory)) as broker:
        print_table("Soak", columns, run_soak(broker.address, Path(directory), size))


if __name__ == "__main__":
    main()
