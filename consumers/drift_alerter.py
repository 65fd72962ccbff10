"""Print each drift alarm, and post it to a webhook or to Alertmanager.

python consumers/drift_alerter.py BROKERS TOPIC

ALERT_WEBHOOK     a URL that gets each event as JSON
ALERTMANAGER_URL  an Alertmanager, such as http://localhost:9093
DASHBOARD_URL     the address of `streamsel consume --http`, for a link to the alarm

An alarm is committed only once it is delivered, so a failure ends the program, and a restart tries
that alarm again.
"""

import collections
import contextlib
import json
import os
import sys
import urllib.request
from typing import Any

from kafka import KafkaConsumer


def create_alert(event: dict[str, Any]) -> dict[str, Any]:
    """Return an event in Alertmanager's format. It resolves after its ``resolve_timeout``."""
    labels = {
        "alertname": "StreamselDrift",
        "name": event["name"],
        "kind": event["kind"],
        "severity": event.get("severity", "warning"),  # Release 0.1.0 wrote no severity.
        # Alertmanager merges alerts whose labels are equal.
        "alarm": f"{event['series']}:{event['number']}",
    }
    alert = {"labels": labels, "annotations": {"summary": event["summary"]}}
    return alert | {"generatorURL": event["url"]} if "url" in event else alert


def post_json(url: str, value: object) -> None:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(value).encode(), headers)
    urllib.request.urlopen(request, timeout=30).close()


def deliver_event(event: dict[str, Any]) -> None:
    # `!r` escapes terminal control characters in terms.
    print(f"drift at document {event['document']}: {event['summary']!r}", flush=True)
    if event["replaying"]:  # An alarm from a replayed backlog is not current.
        return
    if dashboard := os.environ.get("DASHBOARD_URL"):
        event = event | {"url": f"{dashboard.rstrip('/')}/#alarm={event['number']}"}
    if webhook := os.environ.get("ALERT_WEBHOOK"):
        post_json(webhook, event)
    if alertmanager := os.environ.get("ALERTMANAGER_URL"):
        post_json(f"{alertmanager.rstrip('/')}/api/v2/alerts", [create_alert(event)])


def main(brokers: str, topic: str) -> None:
    consumer = KafkaConsumer(
        f"{topic}.drift",
        bootstrap_servers=brokers,
        group_id=f"{topic}.alerter",
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        enable_auto_commit=False,
        metadata_max_age_ms=5000,  # The topic may not be there yet.
    )
    delivered: collections.deque[bytes] = collections.deque(maxlen=1000)
    for record in consumer:
        # A selector that restarts may send an alarm again, under the same key.
        if record.key not in delivered:
            deliver_event(json.loads(record.value))
            delivered.append(record.key)
        consumer.commit()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with contextlib.suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
