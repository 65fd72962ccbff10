"""Apply a `RestorePlan` to a state directory, keeping what is needed to undo it."""

import contextlib
import functools
import logging
import time

from streamsel.kafka.checkpoint_topic import (
    CheckpointManifest,
    CheckpointSecretError,
    CheckpointTopic,
)
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.leader_election import Lease
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import ensure_compacted_topic
from streamsel.runtime.checkpoints import CheckpointStore, StateError
from streamsel.runtime.settings import TopicNames
from streamsel.runtime.sinks import VocabularySink
from streamsel.runtime.snapshot import Snapshot, get_series_version, set_series_version
from streamsel.serialization.atomic_write import write_atomically
from streamsel.services.restore_plan import RestorePlan, RestoreRefusedError

log = logging.getLogger(__name__)

_UNDO_POINTER = "last"


def get_undo_target(store: CheckpointStore) -> str:
    """Return the name of the snapshot that was the newest before the last restore."""
    try:
        return (store.undone_path / _UNDO_POINTER).read_text()
    except FileNotFoundError:
        raise StateError(f"{store.path} has no restore to undo") from None


def apply_restore(
    store: CheckpointStore,
    plan: RestorePlan,
    identity: str,
    checkpoints: CheckpointTopic | None,
    publishes_vocabularies: bool,
) -> int:
    """Make the plan's snapshot the newest, here and in ``checkpoints``. Returns its version.

    ``identity`` is that of the directory's lock. Without ``checkpoints``, only the files change.
    A topic that is not written now is updated when the service starts.
    """
    snapshot = plan.snapshot
    series, version = get_series_version(snapshot.selector)
    version = max(version, get_series_version(plan.current.selector)[1])
    version = max([version, *(header.version for header in store.vocabularies.read_headers())])
    restore_count = max(plan.current.restore_count, store.read_restore_count())
    with contextlib.ExitStack() as stack:
        write, upload = store.vocabularies.write, None
        if checkpoints and (publishes_vocabularies or checkpoints.read_manifests()):
            cluster, topic = checkpoints.cluster, TopicNames(snapshot.name).vocabulary
            lease = _acquire_lease(stack, cluster, snapshot, identity)
            sender = stack.enter_context(contextlib.closing(Sender(cluster)))
            if publishes_vocabularies:
                sink = VocabularySink(sender, topic, lease, store.vocabularies)
                version, write = max(version, sink.resume_series(series)), sink.write_payloads
            if manifests := checkpoints.read_manifests():
                _require_secret(checkpoints, manifests[0])
                restore_count = max(restore_count, *(m.header.restore_count for m in manifests))
                upload = functools.partial(_upload_snapshot, checkpoints, sender, lease, manifests)
        vocabularies = set_series_version(snapshot.selector, series, version + 1)
        # Both make it supersede the checkpoint in Kafka.
        snapshot.restore_count, snapshot.summary.time = restore_count + 1, time.time()
        snapshot.skips = plan.skips

        # In this order, rerunning the command recovers from a crash at any point.
        _save_undo_point(store, plan)
        plan.skips.write(store.skips_path)
        store.write_restore_count(snapshot.restore_count)
        store.move_to_undone(p for p in store.list_snapshots() if p.name > plan.path.name)
        store.save(snapshot)
        if upload:
            upload(snapshot)
        write(vocabularies, version + 1)
    if not vocabularies:
        log.warning("it has no vocabulary: followers keep theirs until the service catches up")
    return version + 1


def _save_undo_point(store: CheckpointStore, plan: RestorePlan) -> None:
    store.undone_path.mkdir(exist_ok=True)
    if not (path := store.undone_path / plan.current_path.name).exists():
        write_atomically(path, plan.current.to_bytes(), private=True)
    write_atomically(store.undone_path / _UNDO_POINTER, path.name.encode())


def _require_secret(checkpoints: CheckpointTopic, manifest: CheckpointManifest) -> None:
    """Refuse to replace an encrypted checkpoint with one that is plain, or unreadable."""
    if not manifest.encrypted:
        return
    try:
        checkpoints.read_checkpoint(manifest)
    except CheckpointSecretError as error:
        raise RestoreRefusedError(f"{error}; set STREAMSEL_CHECKPOINT_SECRET") from None
    except ValueError as error:
        raise RestoreRefusedError(f"cannot verify checkpoint_secret: {error}") from None


def _upload_snapshot(
    checkpoints: CheckpointTopic,
    sender: Sender,
    lease: Lease,
    manifests: list[CheckpointManifest],
    snapshot: Snapshot,
) -> None:
    def require_lease() -> None:
        if not lease.is_held:
            raise StateError(f"the lease expired before {checkpoints.name!r} was written; rerun")

    payload = checkpoints.encode_payload(snapshot.to_bytes())
    checkpoints.write_checkpoint(sender, payload, snapshot.get_header(), manifests, require_lease)


def _acquire_lease(
    stack: contextlib.ExitStack, cluster: Cluster, snapshot: Snapshot, identity: str
) -> Lease:
    names = TopicNames(snapshot.name)
    lease = Lease(cluster, names.selector_group, names.vocabulary, identity)
    lease.offsets = {p: each.next_offset for p, each in snapshot.position.get_positions().items()}
    with cluster.open_admin() as admin:
        ensure_compacted_topic(admin, names.vocabulary)
    stack.enter_context(lease)
    deadline = time.monotonic() + lease.takeover_seconds
    while not lease.is_held:
        if time.monotonic() > deadline:
            cause = lease.join_error or "another selector holds it; stop any standby first"
            raise RestoreRefusedError(f"cannot acquire the lease on {names.vocabulary!r}: {cause}")
        time.sleep(0.05)
    return lease
