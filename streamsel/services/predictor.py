"""`streamsel predict`: follows a model, and predicts a topic's documents and HTTP requests."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamsel.background import BackgroundTask
from streamsel.estimators.model_follower import ModelFollower
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.sender import Sender
from streamsel.runtime.group import GroupSource
from streamsel.runtime.health import Health
from streamsel.runtime.predictor_settings import PredictorSettings
from streamsel.runtime.runner import Runner
from streamsel.runtime.scheduler import CheckpointScheduler
from streamsel.runtime.settings import TopicNames
from streamsel.runtime.text_decoding import TextDecoder
from streamsel.services.prediction_stream import (
    PausableSource,
    PredictionProcessor,
    PredictionSink,
)
from streamsel.web.prediction_route import PredictionEndpoint
from streamsel.web.routes import create_health_routes
from streamsel.web.server import HttpServer

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 10.0


class Predictor(BackgroundTask):
    """`streamsel predict` on a topic or over HTTP, from Python.

    Parameters
    ----------
    settings
        The command's options, such as ``bootstrap_servers``, ``topic`` and ``http``.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = PredictorSettings(**settings)
        if not self.settings.topic and self.settings.http is None:
            raise ValueError("there is nothing to predict: give a file, --topic or --http")
        self._health = Health()

    def run(self) -> None:
        settings = self.settings
        with contextlib.ExitStack() as stack:
            self._follower = stack.enter_context(open_model_follower(settings))
            self._endpoint = PredictionEndpoint(self._follower)
            self._processor = PredictionProcessor(self._follower, settings)
            runner = self._create_runner(stack) if settings.topic else None
            if settings.http is not None:
                routes = [*create_health_routes(self), self._endpoint.route]
                self.url = stack.enter_context(HttpServer(routes, settings.http)).url
                log.info("serving on %s", self.url)
            self._started.set()
            if runner:
                runner.run(self.stopping)
                log.info("stopped, after %d predictions", self._processor.prediction_count)
            while not runner and not self.stopping.wait(_HEARTBEAT_SECONDS):
                self._health.record_heartbeat()

    def _create_runner(self, stack: contextlib.ExitStack) -> Runner[Any, None, Any]:
        settings, names = self.settings, TopicNames(self.settings.name)
        cluster, topics = (
            Cluster(str(settings.bootstrap_servers), settings.kafka),
            settings.topic or (),
        )
        group = GroupSource(cluster, topics, names.predictor_group, settings.until_end)
        decoder, sender = TextDecoder(settings), Sender(cluster)
        sink = PredictionSink(sender, group, settings)
        source = PausableSource(group, decoder, lambda: sink.has_failed or not self._follower.model)
        for resource in (decoder, source, sender):
            stack.callback(resource.close)
        # Not retried: at start-up, the address or a topic is probably mistyped.
        sink.create_topic()
        log.info("predicting %s to %r", ", ".join(topics), names.predictions)
        return Runner(source, self._processor, sink, CheckpointScheduler(0), health=self._health)

    @property
    def problems(self) -> dict[str, str]:
        return self._health.problems

    @property
    def unready_reason(self) -> str | None:
        return "no model yet" if self._follower.model is None else None

    def collect(self) -> Iterator[Metric]:
        """Yield Prometheus metrics. No label holds anything from a document."""
        predictions = CounterMetricFamily(
            "streamsel_predictions", "Documents predicted.", labels=["source"]
        )
        predictions.add_metric(["topic"], self._processor.prediction_count)
        predictions.add_metric(["http"], self._endpoint.prediction_count)
        yield predictions
        rejects = CounterMetricFamily("streamsel_rejects", "Bad records.", labels=["cause"])
        for cause, count in dict(self._processor.reject_counts).items():
            rejects.add_metric([cause], count)
        yield rejects
        up = GaugeMetricFamily("streamsel_up", "Whether a part works.", labels=["part"])
        for part in ("kafka", "decoder", "publishing"):
            up.add_metric([part], part not in self.problems)
        up.add_metric(["model"], self._follower.is_up_to_date)
        yield up
        version, age = self._follower.model_version, self._follower.age
        if version is not None and age is not None:
            yield GaugeMetricFamily("streamsel_model_version", "The version in use.", version)
            yield GaugeMetricFamily("streamsel_model_age_seconds", "Since it was published.", age)


def open_model_follower(settings: PredictorSettings) -> ModelFollower:
    """Return a follower of the model that ``settings`` name."""
    if settings.model:
        settings.model.stat()  # A follower would wait for a mistyped path to appear.
        try:
            return ModelFollower(
                path=settings.model, version=settings.model_version, split=settings.split
            )
        except ValueError as error:
            raise ValueError(f"{settings.model}: {error}") from None
    return ModelFollower(
        settings.bootstrap_servers,
        settings.model_topic,
        version=settings.model_version,
        kafka=settings.kafka,
        split=settings.split,
    )
