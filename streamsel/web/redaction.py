"""Applies the rule of 5 distinct documents to a monitor's report.

A monitor applies the rule only while its selector has ``min_df="distinct"``. Its report may hold
alarms and history from before that, or its selector may have the in-process default.
"""

from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

import msgspec

from streamsel.documents import Label, Term
from streamsel.drift.alarms import Alarm, Evidence
from streamsel.settings import MIN_DISTINCT_DOCUMENTS

_HISTORY_TERM_LISTS = ("leading", "entered", "left", "rose", "fell", "changed_class")


def iter_report_terms(report: Mapping[str, Any]) -> Iterator[Term]:
    """Yield the terms of the rising list, the alarms and the history, the latest entry first."""
    yield from (item["term"] for item in report["rising"])
    for alarm in report["alarms"]:
        yield from alarm["terms"]
    for entry in reversed(report["history"]):
        for name in _HISTORY_TERM_LISTS:
            yield from entry[name]


class Redactor(NamedTuple):
    """``terms`` and ``labels`` are those that are in enough of the counted documents."""

    terms: Set[Term]
    labels: Set[Label]

    def redact_report(self, report: Mapping[str, Any]) -> dict[str, Any]:
        alarms = msgspec.convert(report["alarms"], list[Alarm])
        rising = msgspec.convert(report["rising"], list[Evidence])
        return {
            **report,
            "alarms": [self._redact_alarm(alarm).to_dict() for alarm in alarms],
            "rising": msgspec.to_builtins(self._redact_evidence(rising)),
            "history": list(map(self._redact_entry, report["history"])),
        }

    def _redact_evidence(self, evidence: list[Evidence]) -> list[Evidence]:
        # Unlabelled documents are not in the counts. The monitor's own numbers exclude copies.
        return [
            item
            for item in evidence
            if item.term in self.terms or item.before + item.after >= MIN_DISTINCT_DOCUMENTS
            if item.label is None or item.label in self.labels
        ]

    def _redact_alarm(self, alarm: Alarm) -> Alarm:
        classes = alarm.classes
        if alarm.kind in ("terms", "labels"):  # The other kinds need many documents of their class.
            classes = [label for label in classes if label in self.labels]
        evidence = self._redact_evidence(alarm.evidence)
        return msgspec.structs.replace(alarm, classes=classes, evidence=evidence)

    def _redact_entry(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        is_allowed = self.terms.__contains__
        term_lists = {name: list(filter(is_allowed, entry[name])) for name in _HISTORY_TERM_LISTS}
        return {
            **entry,
            **term_lists,
            "new_classes": [label for label in entry["new_classes"] if label in self.labels],
            "class_shares": [pair for pair in entry["class_shares"] if pair[0] in self.labels],
        }
