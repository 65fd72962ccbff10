"""The selector and the monitor of a service: created, or restored from a snapshot."""

import secrets
import time
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from streamsel.documents import Document
from streamsel.errors import CorruptStateError
from streamsel.estimators.monitor import DriftMonitor
from streamsel.estimators.selector import Selector
from streamsel.estimators.tokenizer import Tokenizer
from streamsel.kafka.checkpoint_topic import CheckpointHeader
from streamsel.runtime.checkpoints import CheckpointStore, StateError
from streamsel.runtime.settings import ServiceSettings
from streamsel.runtime.snapshot import (
    JoinCheckpoint,
    Snapshot,
    SnapshotSummary,
    StreamPosition,
    set_series_version,
)

if TYPE_CHECKING:
    from streamsel.services.served_model import ServedModel

_SHOWN_SWITCH_COUNT = 5


class SelectorState(NamedTuple):
    selector: Selector
    monitor: DriftMonitor | None
    #: The position at which it was loaded.
    position: StreamPosition
    #: The number of restores that led to these counts.
    restore_count: int = 0
    #: The header of the snapshot that it was loaded from, if any.
    header: CheckpointHeader | None = None
    #: That snapshot's commit of the join store.
    join: JoinCheckpoint | None = None
    model: ServedModel | None = None

    def to_snapshot(self, name: str, position: StreamPosition) -> Snapshot:
        selector, monitor = self.selector, self.monitor.to_state() if self.monitor else None
        counts = selector.documents, selector.n_terms, len(selector.classes)
        evictions = selector.evictions, selector.class_evictions
        switches = msgspec.to_builtins(selector.horizon_changes[-_SHOWN_SWITCH_COUNT:])
        summary = SnapshotSummary(time.time(), *counts, *evictions, switches)
        return Snapshot(
            name,
            summary,
            position,
            selector.to_state(),
            monitor,
            restore_count=self.restore_count,
            model=self.model.to_state() if self.model else None,
        )


def load_selector_state(
    store: CheckpointStore, template: Selector, settings: ServiceSettings
) -> SelectorState:
    """Restore the newest snapshot with the settings of ``template``, or else copy ``template``."""

    def restore_snapshot(snapshot: Snapshot) -> SelectorState:
        if snapshot.name != settings.name:
            raise StateError(
                f"{store.path} belongs to the selector named {snapshot.name!r}, not "
                f"{settings.name!r}. Use another --state-dir, or --name {snapshot.name} to add to "
                "its counts."
            )
        snapshot.restore_count = max(snapshot.restore_count, store.read_restore_count())
        try:
            return restore_selector_state(snapshot, template, settings)
        except CorruptStateError:
            raise
        except ValueError as error:
            raise StateError(
                f"{store.path}: {error}. Start with the old settings, or use a new --state-dir to "
                "count the topic again; followers keep their vocabulary meanwhile."
            ) from None

    return store.load(restore_snapshot) or create_selector_state(template, settings)


def create_selector_state(template: Selector, settings: ServiceSettings) -> SelectorState:
    """Copy ``template`` into a new series."""
    position = StreamPosition()
    initial = SelectorState(template, None, position).to_snapshot(settings.name, position)
    set_series_version(initial.selector, secrets.token_hex(6), template.version)
    return restore_selector_state(initial, template, settings)._replace(header=None)


def restore_selector_state(
    snapshot: Snapshot, template: Selector, settings: ServiceSettings
) -> SelectorState:
    """Raises ``ValueError`` if the counts were made with other settings than ``template`` has."""
    tokenizer = template.tokenizer or Tokenizer()
    selector = Selector.from_state(
        snapshot.selector, tokenizer=tokenizer, **vars(template.settings.apply_privacy_default())
    )
    monitor, rate = None, settings.false_alarm_rate
    if settings.monitor:
        if snapshot.monitor is None:
            monitor = DriftMonitor(selector, rate)
        else:
            monitor = DriftMonitor.from_state(snapshot.monitor, selector, false_alarm_rate=rate)
    if snapshot.model and settings.classifier is None:
        raise ValueError("it has a classifier: pass --classifier, or --no-classifier to discard it")
    model = None
    if settings.classifier:
        from streamsel.services import served_model

        model = served_model.ServedModel(selector, settings, snapshot.model)
    return SelectorState(
        selector,
        monitor,
        snapshot.position,
        snapshot.restore_count,
        snapshot.get_header(),
        snapshot.join,
        model,
    )


def warm_up_kernels(state: SelectorState) -> None:
    """Load the kernels on a scratch selector. A kill during compilation is blamed on no record."""
    scratch = Selector.from_settings(state.selector.settings, state.selector.token_settings)
    if state.monitor:
        DriftMonitor(scratch)
    learner = state.model.classifier.clone({"selector": scratch}) if state.model else scratch
    learner.learn_documents([Document(f"warm up {n}", n % 2, time=time.time()) for n in range(10)])
    scratch.flush()
