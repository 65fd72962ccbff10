"""Route documents by the predictions of `streamsel predict`, and report the totals.

python consumers/router.py BROKERS TOPIC

A document with an uncertain prediction goes to the queue "review". The reviewers' decisions, sent
to the label topic under the same key, then train the model.
"""

import collections
import contextlib
import json
import sys
from typing import Any

from kafka import KafkaConsumer

MIN_PROBABILITY = 0.6
REPORT_EVERY = 500


def select_queue(prediction: dict[str, Any]) -> str:
    label, probability = prediction["label"], prediction["probability"]
    if isinstance(label, list):  # A multi-label model lists the likeliest label first.
        label, probability = (label[0], probability[0]) if label else (None, None)
    return str(label) if label is not None and probability >= MIN_PROBABILITY else "review"


def main(brokers: str, topic: str) -> None:
    queue_sizes: collections.Counter[str] = collections.Counter()
    for record in KafkaConsumer(
        f"{topic}.predictions",
        bootstrap_servers=brokers,
        group_id=f"{topic}.router",
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        metadata_max_age_ms=5000,  # The topic may not exist yet.
    ):
        prediction = json.loads(record.value)
        # Act on prediction["id"] here. After a crash, an id can arrive twice.
        queue_sizes[select_queue(prediction)] += 1
        if queue_sizes.total() % REPORT_EVERY == 0:
            # `!r` escapes terminal control characters in the labels.
            print(f"model {prediction['model_version']}: routed {dict(queue_sizes)!r}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with contextlib.suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
