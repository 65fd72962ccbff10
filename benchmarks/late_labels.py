"""From raw topics to predictions under random kills, and the cost of the join, on Apache Kafka.

python -m benchmarks.late_labels CORPUS [--seed 0] [--only kills|speed|memory]
"""

import argparse
import collections
import contextlib
import json
import logging
import random
import resource
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
from kafka import TopicPartition

from benchmarks.common import load_corpus, print_table
from scripts.broker import ApacheKafka
from streamsel import Classifier, LabelJoiner, ModelFollower, Selector, Service, Tokenizer
from streamsel.documents import Document
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.sender import Message, Sender
from streamsel.kafka.topics import ensure_topic, get_offset_ranges, read_range
from tests.support.harness import count_reference, get_vocabulary_counts, spawn_process

PARTITION_COUNT, STEP_COUNT = 4, 12
SPEED_DOCUMENTS, MEMORY_DOCUMENTS = 300_000, 10_000_000


def create_message(topic, id, value):
    return Message(topic, None if value is None else json.dumps(value).encode(), str(id).encode())


def send_messages(cluster, topics, messages):
    with cluster.open_admin() as admin:
        for topic in topics:
            ensure_topic(admin, topic, partitions=PARTITION_COUNT)
    with contextlib.closing(Sender(cluster)) as sender:
        for start in range(0, len(messages), 10_000):
            sender.send_messages(messages[start : start + 10_000])


def plan_messages(texts, labels, rng):
    """Return each step's messages, and the final label of each id that has one."""
    steps, final_labels = collections.defaultdict(list), {}
    for id, (text, label) in enumerate(zip(texts, labels, strict=True)):
        step = id * (STEP_COUNT - 3) // len(texts)
        steps[step].append(create_message("docs", id, {"text": text}))
        if rng.random() > 1 / 3:
            continue
        right, wrong = {"label": label}, {"label": rng.choice(labels)}
        histories = [[right], [right, right], [wrong, right], [wrong, None]]
        (history,) = rng.choices(histories, [0.7, 0.1, 0.1, 0.1])
        for delay, value in enumerate(history, rng.randint(1, 2)):
            steps[step + delay].append(create_message("labels", id, value))
        if history[-1]:
            final_labels[id] = label
    return [steps[step] for step in sorted(steps)], final_labels


def read_prediction_ids(cluster):
    partitions = [TopicPartition("docs.predictions", p) for p in range(PARTITION_COUNT)]
    with cluster.open_consumer() as consumer:
        return {
            int(record.key)
            for partition, offsets in get_offset_ranges(consumer, partitions).items()
            for records in read_range(consumer, partition, offsets)
            for record in records
        }


def compute_error(model, texts, labels):
    predicted = model.predict_many(texts)
    return 100 * sum(a != b for a, b in zip(predicted, labels, strict=True)) / len(labels)


def run_with_kills(cluster, directory, corpus, rng):
    rows = list(dict(zip(corpus.texts, corpus.labels, strict=True)).items())
    rng.shuffle(rows)
    split = len(rows) * 4 // 5
    (texts, labels), test = zip(*rows[:split], strict=True), list(zip(*rows[split:], strict=True))
    steps, final_labels = plan_messages(texts, labels, rng)
    common = ["--bootstrap-servers", cluster.servers, "--topic", "docs", "--publish-every", "0.5"]
    consume = ["consume", *common, "--label-topic", "labels", "--classifier"]
    consume += ["--state-dir", directory / "state"]
    predict = ["predict", *common[:4], "--kafka", "session_timeout_ms=4000"]
    commands, log = [consume, predict, predict], directory / "log"
    send_messages(cluster, ["docs", "labels"], [])
    processes = [spawn_process(log, *command) for command in commands]
    kill_count = 0
    try:
        for messages in steps:
            time.sleep(rng.uniform(3, 8))
            send_messages(cluster, [], messages)
            time.sleep(rng.random())
            for index in rng.sample(range(len(commands)), 2):
                processes[index].kill()
                processes[index].wait()
                processes[index] = spawn_process(log, *commands[index])
                kill_count += 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    for command in (consume, predict):
        if spawn_process(log, *command, "--until-end").wait():
            raise RuntimeError(log.read_text()[-3000:])

    documents = [{"text": texts[id], "label": label} for id, label in final_labels.items()]
    counts = get_vocabulary_counts(Selector.load(directory / "state", min_df=1).rank(k=10**7))
    in_process = Classifier()
    in_process.learn_many([d["text"] for d in documents], [d["label"] for d in documents])
    with ModelFollower(cluster.servers, "docs.model") as served:
        models = served, Classifier.from_bytes(in_process.export()), in_process
        errors = [f"{compute_error(model, *test):.2f}" for model in models]
    print_table(
        f"{corpus.name}, from raw topics to predictions",
        ["kills", "counts exact", "unpredicted", "served error", "exported", "in process"],
        [
            (
                kill_count,
                counts == count_reference(documents, Tokenizer().transform_one),
                len(set(range(len(texts))) - read_prediction_ids(cluster)),
                *errors,
            )
        ],
    )


def measure_join_cost(cluster, directory, corpus, rng):
    """The same documents, a third of them labelled: inside the document, or on a label topic."""
    inline, raw = [], []
    for index in range(SPEED_DOCUMENTS):
        id, row = uuid.UUID(int=rng.getrandbits(128)), rng.randrange(len(corpus.texts))
        text = {"text": f"{corpus.texts[row]} {rng.choice(corpus.texts)}"}
        label = {"label": corpus.labels[row]} if index % 3 == 0 else {}
        inline.append(create_message("inline", id, text | label))
        raw.append((index, create_message("raw", id, text)))
        if label:
            raw.append((index + 20_000, create_message("raw-labels", id, label)))
    raw = [message for _, message in sorted(raw, key=lambda pair: pair[0])]
    send_messages(cluster, ["inline", "raw", "raw-labels"], inline + raw)

    def measure_rate(name, **settings):
        start = time.perf_counter()
        settings |= {"bootstrap_servers": cluster.servers, "state_dir": directory / name}
        Service(name=name, until_end=True, **settings).run()
        return SPEED_DOCUMENTS / (time.perf_counter() - start)

    plain = max(measure_rate(f"inline{run}", topic="inline") for run in range(2))
    joined = max(
        measure_rate(f"raw{run}", topic="raw", label_topic="raw-labels") for run in range(2)
    )
    row = f"{plain:,.0f}", f"{joined:,.0f}", f"{joined / plain:.0%}"
    print_table("Documents a second", ["`consume`", "with `--label-topic`", "ratio"], [row])


def iter_join_memory(directory, corpus, rng):
    with LabelJoiner(directory / "join.sqlite") as joiner:
        for start in range(0, MEMORY_DOCUMENTS, 10_000):
            texts = rng.choices(corpus.texts, k=10_000)
            ids = (f"{start + index:09d}" for index in range(10_000))
            documents = [Document(x, id=id) for id, x in zip(ids, texts, strict=True)]
            joiner.add_batch(documents, np.zeros(10_000), np.zeros(10_000, np.bool_))
            if (pending := joiner.counts.pending_documents) % 100_000 == 0:
                joiner.commit()
            if pending in (1_000_000, MEMORY_DOCUMENTS):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
                yield f"{pending:,}", peak, (directory / "join.sqlite").stat().st_size >> 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["kills", "speed", "memory"])
    options = parser.parse_args()
    corpus, rng = load_corpus(options.corpus), random.Random(options.seed)
    logging.disable()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.only in (None, "memory"):
            columns = ["pending documents", "peak memory, MiB", "file, MiB"]
            print_table("The join store", columns, iter_join_memory(directory, corpus, rng))
        for part, run in (("kills", run_with_kills), ("speed", measure_join_cost)):
            if options.only in (None, part):
                (directory / part).mkdir()
                with ApacheKafka(directory / part) as broker:
                    run(Cluster(broker.address), directory / part, corpus, rng)


if __name__ == "__main__":
    main()
