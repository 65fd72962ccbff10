"""Count (term, class) presence with Quix Streams, and print the CPU seconds. See kafka_speed."""

import collections
import re
import sys
import time

from quixstreams import Application

address, topic, size, style, state_dir = sys.argv[1:]
words = re.compile(r"\w+").findall
counts = collections.defaultdict(collections.Counter)


def count_in_memory(document):
    counts[document["label"]].update(set(words(document["text"].lower())))


def count_in_state(document, state):
    for term in set(words(document["text"].lower())):
        key = f"{document['label']}/{term}"
        state.set(key, state.get(key, 0) + 1)


app = Application(
    broker_address=address,
    consumer_group=f"quix-{topic}-{style}",
    auto_offset_reset="earliest",
    state_dir=state_dir,
    loglevel="ERROR",
    # A changelog would let another machine take over, which is more than the others here offer.
    use_changelog_topics=False,
)
documents = app.dataframe(app.topic(topic, value_deserializer="json"))
documents.update(count_in_state, stateful=True) if style == "state" else documents.update(
    count_in_memory
)
start = time.process_time()
app.run(count=int(size), collect=False)
print(time.process_time() - start)
