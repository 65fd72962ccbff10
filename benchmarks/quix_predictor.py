"""A Quix Streams application that predicts a topic in mini-batches. See serving."""

import json
import pickle
import sys
from pathlib import Path

from quixstreams import Application
from quixstreams.sinks import BatchingSink

address, topic, name, size, model_path = sys.argv[1:]
model = pickle.loads(Path(model_path).read_bytes())
app = Application(
    broker_address=address,
    consumer_group=name,
    auto_offset_reset="earliest",
    commit_every=10_000,
    loglevel="ERROR",
)
producer = app.get_producer()


class PredictionSink(BatchingSink):
    """Quix Streams commits a batch's offsets after ``write`` has returned."""

    def write(self, batch):
        items = list(batch)
        labels = model.predict([item.value["text"] for item in items]).tolist()
        for item, label in zip(items, labels, strict=True):
            value = json.dumps({"id": item.key.decode(), "label": label})
            producer.produce(f"{name}.predictions", value, item.key)
        producer.flush()


app.dataframe(app.topic(topic, value_deserializer="json")).sink(PredictionSink())
app.run(count=int(size), collect=False)
