"""Real corpora through produce, consume (killed midway) and a follower, on Apache Kafka.

    python -m benchmarks.end_to_end CORPUS ...

A corpus is single-label JSON Lines. The published counts are compared with `streamsel rank` on the
file, and with a plain count that shares only the tokenizer with it.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from river import evaluate, metrics, naive_bayes

from benchmarks.common import print_table, read_records
from scripts.broker import ApacheKafka
from streamsel import Follower, Selector, Tokenizer, Vocabulary
from tests.support.harness import (
    EXACT_COUNT_FLAGS,
    count_reference,
    fill_topic,
    get_vocabulary_counts,
    spawn_process,
    wait_until,
)

PARTITIONS = 4


def check_corpus(address, directory, corpus):
    topic, documents = corpus.name.split(".")[0], read_records(corpus)
    log, state = directory / f"{topic}.log", directory / topic
    where = ["--bootstrap-servers", address, "--topic", topic]
    top = ["consume", *where, "--name", f"{topic}.top", "--half-life", "none", "--until-end"]
    consume = ["consume", *where, "--state-dir", state, *EXACT_COUNT_FLAGS, "--publish-every", 0.2]
    fill_topic(address, topic, [], PARTITIONS)
    consumer = spawn_process(log, *consume)
    try:
        with Follower(address, f"{topic}.vocabulary") as follower:
            wait_until(lambda: "streamsel: reading" in log.read_text(), 300)
            producer = spawn_process(log, "produce", corpus, *where, "--rate", len(documents) / 20)
            third = len(documents) / 3
            wait_until(lambda: follower.vocabulary and follower.vocabulary.documents > third, 300)
    finally:
        consumer.kill()
        consumer.wait()
    saved = Selector.load(state).documents
    assert producer.wait() == 0
    assert spawn_process(log, *consume, "--until-end").wait() == 0
    assert spawn_process(log, *top, "--state-dir", directory / f"{topic}.top").wait() == 0

    with Follower(address, f"{topic}.vocabulary") as follower:
        published = follower.vocabulary
    rank = [
        sys.executable,
        "-m",
        "streamsel",
        "rank",
        corpus,
        *EXACT_COUNT_FLAGS,
        "--format",
        "json",
    ]
    ranked = Vocabulary.from_json(subprocess.run(rank, check=True, capture_output=True).stdout)
    with Follower(address, f"{topic}.top.vocabulary") as follower:
        stream = [(document["text"], document["label"]) for document in documents]
        model = follower | naive_bayes.MultinomialNB()
        accuracy = evaluate.progressive_val_score(stream, model, metrics.Accuracy()).get()
    same = [
        published == ranked,
        get_vocabulary_counts(published) == count_reference(documents, Tokenizer().transform_one),
    ]
    return [
        topic,
        f"{len(documents):,}",
        f"{saved:,}",
        f"{len(published):,}",
        *same,
        f"{accuracy:.1%}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path)
    corpora = [path.absolute() for path in parser.parse_args().corpora]
    with tempfile.TemporaryDirectory() as directory, ApacheKafka(Path(directory)) as broker:
        rows = [check_corpus(broker.address, Path(directory), corpus) for corpus in corpora]
    columns = ["corpus", "documents", "saved at the kill", "terms", "equals `rank`"]
    print_table("End to end", [*columns, "equals the reference", "downstream accuracy"], rows)
    raise SystemExit(any(False in row for row in rows))


if __name__ == "__main__":
    main()
