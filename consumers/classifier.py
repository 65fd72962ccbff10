"""Classify a topic's documents by the published vocabulary, and report the running accuracy.

python consumers/classifier.py BROKERS TOPIC

Each document is predicted first, and learned from afterwards if it has a label.
"""

import contextlib
import json
import sys

from kafka import KafkaConsumer
from river import metrics

from streamsel import Classifier, Follower

REPORT_EVERY = 500


def main(brokers: str, topic: str) -> None:
    follower = Follower(bootstrap_servers=brokers, topic=f"{topic}.vocabulary")
    model = Classifier(follower)
    accuracy, scored = metrics.Accuracy(), 0

    for record in KafkaConsumer(
        topic,
        bootstrap_servers=brokers,
        group_id=f"{topic}.classifier",
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        isolation_level="read_committed",
    ):
        try:
            document = json.loads(record.value)
            text, label = document["text"], document.get("label")
            prediction = model.predict_one(text)  # Act on it here: route the ticket, hold the mail.
            model.learn_one(text, label)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            where = f"partition {record.partition}, offset {record.offset}"
            print(f"skipping {where}: {type(error).__name__}", file=sys.stderr)
            continue
        if label is None:
            continue
        accuracy.update(str(label), str(prediction))
        scored += 1
        if scored % REPORT_EVERY == 0:
            version = follower.vocabulary.version if follower.vocabulary else None
            print(
                f"{scored} documents, accuracy {accuracy.get():.3f}, vocabulary {version}",
                flush=True,
            )
            accuracy = accuracy.clone()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with contextlib.suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
