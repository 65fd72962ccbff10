"""`streamsel consume`: load the state, acquire the lease, recover from Kafka, and run."""

import contextlib
import importlib
import logging
from typing import TYPE_CHECKING, Any

from streamsel.background import BackgroundTask
from streamsel.estimators.selector import Selector
from streamsel.kafka.checkpoint_topic import CheckpointTopic
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.leader_election import Lease
from streamsel.kafka.sender import Sender
from streamsel.retry import StoppedError, sleep_unless_stopped
from streamsel.runtime.checkpoints import CheckpointStore, NoSnapshotError
from streamsel.runtime.crashes import CrashJournal
from streamsel.runtime.health import Health
from streamsel.runtime.ring_sink import LeaseLostError
from streamsel.runtime.settings import DEFAULT_SCORES, ServiceSettings, TopicNames
from streamsel.runtime.skips import SkipRanges
from streamsel.services.counting_settings import get_counting_settings
from streamsel.services.pipeline import SelectorPipeline
from streamsel.services.selector_state import (
    SelectorState,
    create_selector_state,
    load_selector_state,
    restore_selector_state,
    warm_up_kernels,
)
from streamsel.services.startup import Startup

if TYPE_CHECKING:
    from starlette.routing import BaseRoute

    from streamsel.web.server import HttpServer

log = logging.getLogger(__name__)


class Service(BackgroundTask):
    """`streamsel consume`, from Python. Call `run`, or `start` and `stop`, or use it in ``with``.

    Parameters
    ----------
    selector
        The settings to select by. An empty state directory also starts with a copy of its counts.
    settings
        The command's options, such as ``bootstrap_servers``, ``topic`` and ``state_dir``.

    Attributes
    ----------
    url
        Where ``http`` is served, once started.
    """

    def __init__(self, selector: Selector | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings = ServiceSettings(**settings)
        self.url: str | None = None
        half_life = None if self.settings.from_counts else "auto"
        self._template = selector or Selector(score=DEFAULT_SCORES, half_life=half_life)
        if self.settings.from_counts:
            # Fails early on settings that workers cannot use.
            get_counting_settings(self._template)
        self._cluster = Cluster(self.settings.bootstrap_servers, self.settings.kafka)
        self._names = TopicNames(self.settings.name)
        self._store = CheckpointStore(self.settings.state_dir)
        self._checkpoints = None
        if self.settings.kafka_checkpoint:
            secret = self.settings.checkpoint_secret
            self._checkpoints = CheckpointTopic(self._cluster, self._names.checkpoint, secret)

    def run(self) -> None:
        settings, names = self.settings, self._names
        self._health = Health()
        self._startup = Startup(self._cluster, settings, self._health, self.stopping, self._started)
        self._server: HttpServer | None = None
        with contextlib.suppress(StoppedError), contextlib.ExitStack() as stack:
            identity = stack.enter_context(self._store.acquire_lock())
            self._journal = stack.enter_context(contextlib.closing(CrashJournal(self._store.path)))
            self._sender = stack.enter_context(contextlib.closing(Sender(self._cluster)))
            self._lease = Lease(self._cluster, names.selector_group, names.vocabulary, identity)
            self._load_state()
            if settings.http is not None:
                from streamsel.web import server

                self._server = server.HttpServer(self._create_routes(), settings.http)
                self.url = stack.enter_context(self._server).url
                log.info("serving on %s", self.url)
            self._prepare_topics()
            stack.enter_context(self._lease)
            # While the lease's thread joins its group.
            warm_up_kernels(self._pipeline.state)
            importlib.import_module("streamsel.formats.arrow_json")
            while True:
                try:
                    return self._run_as_leader()
                except LeaseLostError as error:
                    log.warning("cannot publish: %s; reloading the state", error)
                    for part in ("publishing", "checkpoint"):
                        self._health.record_success(part)
                    self._load_state()

    def _load_state(self) -> None:
        self._load_error: NoSnapshotError | None = None
        try:
            state = load_selector_state(self._store, self._template, self.settings)
        except NoSnapshotError as error:
            if self._checkpoints is None:
                raise
            self._load_error, state = error, create_selector_state(self._template, self.settings)
        self._install_state(state, SkipRanges.read(self._store.skips_path))

    def _install_state(self, state: SelectorState, skips: SkipRanges) -> None:
        """Create the pipeline for ``state``, without connecting yet."""
        settings, store = self.settings, self._store
        self._pipeline = pipeline = SelectorPipeline(
            settings, state, skips, store, self._sender, self._lease, self._health, self._journal
        )
        self.status = pipeline.status
        self.status.is_compacted = self._startup.is_compacted
        if self._server:
            self._server.replace_routes(self._create_routes())

    def _create_routes(self) -> list[BaseRoute]:
        from streamsel.web.dashboard import create_dashboard_routes
        from streamsel.web.routes import create_service_routes

        status, state = self.status, self._pipeline.state
        dashboard = create_dashboard_routes(
            state.selector, state.monitor, status.lock, status.get_dashboard_status
        )
        return [*create_service_routes(status), *dashboard]

    def _prepare_topics(self) -> None:
        positions = self._pipeline.tracker.positions
        known_topics = {partition.topic for partition in positions}
        is_known = known_topics.issuperset(self.settings.input_topics)
        is_first_start = self.settings.until_end or not is_known
        partitions = self._startup.retry_step(self._startup.prepare_topics, is_first_start)
        self.status.is_compacted = self._startup.is_compacted
        self._lease.offsets = {
            p: positions[p].next_offset if p in positions else 0 for p in partitions
        }

    def _run_as_leader(self) -> None:
        startup = self._startup
        startup.wait_for_lease(self._lease)
        recovered = self._recover_from_kafka()
        if self._load_error and not recovered:
            raise self._load_error
        pipeline = self._pipeline
        # Before the state is saved, so that the directory stays usable for --start-over.
        startup.retry_step(pipeline.tracker.validate_topics)
        startup.retry_step(pipeline.resume_series)
        with contextlib.closing(pipeline):
            startup.retry_step(lambda: pipeline.open_join(self._report_progress))
            self._run_pipeline(pipeline, recovered)

    def _report_progress(self) -> None:
        self._health.record_heartbeat()
        sleep_unless_stopped(self.stopping, 0)

    def _run_pipeline(self, pipeline: SelectorPipeline, recovered: bool) -> None:
        selector = pipeline.state.selector
        with pipeline.open_outputs(self._checkpoints, is_recovered=recovered):
            topics = ", ".join(self.settings.input_topics)
            log.info("reading %s, with %d documents counted", topics, selector.documents)
            self._started.set()
            pipeline.runner.run(self.stopping)
        log.info("stopped, with %d documents counted and saved", selector.documents)

    def _recover_from_kafka(self) -> bool:
        """Switch to the checkpoint in Kafka if it is newer, and return whether it was."""
        topic, local = self._checkpoints, self._pipeline.state.header
        if topic is None or (local is None and self.settings.start_over):
            return False
        if (snapshot := self._startup.find_newer_snapshot(topic, local)) is None:
            return False
        try:
            state = restore_selector_state(snapshot, self._template, self.settings)
        except ValueError as error:
            log.warning("not using the checkpoint on topic %r: %s", topic.name, error)
            return False
        skips = snapshot.skips or SkipRanges()
        self._install_state(state, skips if local else skips.union(self._pipeline.skips))
        log.warning(
            "recovered %d documents from topic %r (to count from zero, use an empty state "
            "directory and --start-over)",
            snapshot.summary.documents,
            topic.name,
        )
        return True
