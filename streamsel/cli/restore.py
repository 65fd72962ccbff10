"""`streamsel restore`."""

import contextlib
import dataclasses
import logging
import re
from pathlib import Path
from typing import Annotated

import typer

from streamsel.cli.options import SettingOverrides, UsageError
from streamsel.cli.running import silence_kafka_log
from streamsel.cli.terminal import escape_text
from streamsel.errors import SettingError
from streamsel.runtime.settings import ConnectionSettings, TopicNames

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RestoreSettings(ConnectionSettings):
    checkpoint_secret: str | None = dataclasses.field(
        default=None, repr=False, metadata={"help": "That of the service, if it has one."}
    )


def run_command(
    state_dir: Annotated[Path, typer.Argument(help="The state directory of a stopped service.")],
    connection: Annotated[RestoreSettings, SettingOverrides(defaults={"bootstrap_servers": ""})],
    snapshot: Annotated[
        str | None,
        typer.Option(help="Its number or name; by default the newest before what is skipped."),
    ] = None,
    skip_offsets: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC:PARTITION:FIRST-LAST", help="Never count these offsets."),
    ] = None,
    skip_time: Annotated[
        list[str] | None,
        typer.Option(metavar="FROM..UNTIL", help="Never count records with these timestamps."),
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Return to the state before the last restore.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and print the plan, and change nothing.")
    ] = False,
    check: Annotated[bool, typer.Option(help="Check the plan against the topics.")] = True,
) -> None:
    """Roll back to a snapshot, and publish its vocabularies under a new version.

    The next `consume` resumes from there, and skips the given ranges. Without
    --bootstrap-servers, it uses the service's own brokers, and publishes no vocabulary there.
    """
    from streamsel.kafka.checkpoint_topic import CheckpointTopic
    from streamsel.kafka.cluster import Cluster
    from streamsel.runtime.checkpoints import CheckpointStore
    from streamsel.runtime.skips import SkipRanges
    from streamsel.services.restore import apply_restore, get_undo_target
    from streamsel.services.restore_plan import plan_restore, read_current_snapshot

    if undo == bool(snapshot or skip_offsets or skip_time):
        raise UsageError("give --snapshot, --skip-offsets or --skip-time, or else only --undo")
    silence_kafka_log()
    skips = SkipRanges(
        offsets=list(map(_parse_offset_range, skip_offsets or [])),
        times=list(map(_parse_time_range, skip_time or [])),
    )
    store = CheckpointStore(state_dir)
    servers = connection.bootstrap_servers
    _, current = read_current_snapshot(store)
    checked_servers = servers or current.bootstrap_servers
    cluster = Cluster(checked_servers, connection.kafka) if checked_servers else None
    with contextlib.nullcontext("") if dry_run else store.acquire_lock() as identity:
        requested = get_undo_target(store) if undo else snapshot
        plan = plan_restore(store, requested, skips, cluster if check else None)
        print("\n".join(map(escape_text, plan.format_lines())))
        if dry_run:
            return
        checkpoints = None
        if cluster and (check or servers):
            topic = TopicNames(current.name).checkpoint
            checkpoints = CheckpointTopic(cluster, topic, connection.checkpoint_secret)
        version = apply_restore(store, plan, identity, checkpoints, bool(servers))
    log.info("it is now version %d; `streamsel consume` resumes, and --undo reverts", version)


def _parse_offset_range(text: str) -> tuple[str, int, int, int]:
    match = re.fullmatch(r"(.+):(\d+):(\d+)-(\d+)", text)
    if not match or int(match[3]) > int(match[4]):
        raise SettingError("skip_offsets", "TOPIC:PARTITION:FIRST-LAST, as in docs:0:100-250", text)
    return match[1], int(match[2]), int(match[3]), int(match[4])


def _parse_time_range(text: str) -> tuple[int, int]:
    from streamsel.formats.times import parse_time

    try:
        first, last = (round(parse_time(part) * 1000) for part in text.split(".."))
        if first <= last:
            return first, last
    except ValueError:
        pass
    raise SettingError("skip_time", "FROM..UNTIL, as in 2030-01-31T09:00Z..2030-01-31T11:30Z", text)
