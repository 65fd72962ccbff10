"""Train and publish classifiers, without a service."""

import contextlib
import types

from streamsel import Classifier
from streamsel.kafka.sender import Sender
from streamsel.runtime.model_sink import ModelSink
from streamsel.serialization.published_model import MODEL_NAME, PublishedModel, open_model_directory


def train_classifier(documents, classifier=None):
    classifier = classifier or Classifier()
    classifier.learn_many([d["text"] for d in documents], [d["label"] for d in documents])
    return classifier


def write_model(state_dir, classifier, version):
    """Publish to a state directory only."""
    data = PublishedModel("series", version, 0, classifier.export()).to_bytes()
    open_model_directory(state_dir / "model").write({MODEL_NAME: data}, version)


def publish_model(cluster, topic, state_dir, classifier, version):
    lease = types.SimpleNamespace(is_held=True, epoch=1)
    with contextlib.closing(Sender(cluster)) as sender:
        sink = ModelSink(sender, topic, lease, state_dir / "model")
        sink.write(PublishedModel("series", version, 0, classifier.export()))
