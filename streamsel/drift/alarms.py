"""The results of the drift monitor: `Alarm` and its `Evidence`."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import msgspec

from streamsel.documents import Label, Term
from streamsel.text.tokens import term_from_json

type Severity = Literal["critical", "warning", "info"]
type AlarmKind = Literal[
    "terms", "class", "labels", "empty_text", "constant_text", "truncated_text", "encoded_text",
    "unknown_terms", "missing_labels", "missing_class", "rejected_records", "accuracy",
]  # fmt: skip

#: The kinds that mean that the terms of the documents are corrupt.
TEXT_FAULTS = frozenset({"empty_text", "constant_text", "truncated_text", "encoded_text"})
_TITLE_CLASSES, _SUMMARY_TERMS = 4, 5


class KindDescription(NamedTuple):
    """A kind's severity, its title without and with classes, and what its shares measure."""

    severity: Severity
    title: str
    class_title: str = ""
    measure: str = ""


KINDS: dict[AlarmKind, KindDescription] = {
    "terms": KindDescription("info", "Terms surged", "Terms surged in {}"),
    "class": KindDescription(
        "warning", "A class appeared or surged", "The class {} appeared or surged"
    ),
    "labels": KindDescription(
        "warning",
        "Labels stopped matching their terms",
        "Labels stopped matching their terms in {}",
    ),
    "empty_text": KindDescription("critical", "Texts are empty", measure="have no term"),
    "constant_text": KindDescription(
        "critical", "Texts are constant", measure="are copies of one text"
    ),
    "truncated_text": KindDescription(
        "critical", "Texts are truncated", measure="have the same length"
    ),
    "encoded_text": KindDescription(
        "critical", "Texts are encoded", measure="are base64, escaped or wrongly decoded"
    ),
    "unknown_terms": KindDescription(
        "warning", "Documents have unknown terms", measure="have almost no known term"
    ),
    "missing_labels": KindDescription("critical", "Labels stopped", measure="have a label"),
    "missing_class": KindDescription(
        "critical", "A class vanished", "The class {} vanished", "with a label are in it"
    ),
    "rejected_records": KindDescription("critical", "Records are rejected", measure="are invalid"),
    "accuracy": KindDescription("warning", "Accuracy fell", measure="are predicted correctly"),
}


class Evidence(msgspec.Struct, frozen=True):
    """How many documents had a term before and after a change, in one class or (``None``) all."""

    term: Any
    label: Label | None
    before: int
    documents_before: int
    after: int
    documents_after: int

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "term", term_from_json(self.term))


class Alarm(msgspec.Struct, frozen=True):
    """One change in the stream. Documents are numbered from 0, unlabelled ones included."""

    number: int
    #: The document that completed the evidence, and its time in epoch seconds.
    document: int
    time: float | None
    #: The estimated first document of the change.
    since: int
    kind: AlarmKind
    classes: list[Label]
    #: The terms responsible, strongest first. An input-quality alarm has none.
    evidence: list[Evidence]
    #: The time of the document ``since``.
    since_time: float | None = None
    #: For an input-quality alarm, the share of documents that its kind measures.
    share_before: float | None = None
    share_after: float | None = None

    @property
    def severity(self) -> Severity:
        """``"critical"`` for broken input, ``"warning"`` or ``"info"``."""
        return KINDS[self.kind].severity

    @property
    def terms(self) -> list[Term]:
        return [item.term for item in self.evidence]

    @property
    def title(self) -> str:
        """What changed, and in which classes."""
        description = KINDS[self.kind]
        classes = ", ".join(map(str, self.classes[:_TITLE_CLASSES]))
        classes += " and others" * (len(self.classes) > _TITLE_CLASSES)
        return description.class_title.format(classes) if self.classes else description.title

    @property
    def summary(self) -> str:
        """The title, with the first terms or the shares."""
        if self.share_after is not None:
            shares = f"{self.share_after:.0%} of documents {KINDS[self.kind].measure}"
            return f"{self.title}: {shares}, against {self.share_before:.0%} before"
        terms = ", ".join(map(str, self.terms[:_SUMMARY_TERMS]))
        return f"{self.title}: {terms}" if self.evidence else self.title

    def to_dict(self) -> dict[str, Any]:
        """Return the alarm as JSON values."""
        derived = {"severity": self.severity, "title": self.title, "summary": self.summary}
        return {**msgspec.to_builtins(self), "terms": self.terms, **derived}


def copy_alarm(alarm: Alarm, hidden: Collection[Term]) -> Alarm:
    """Return an alarm that shares no list with ``alarm``, and names no term in ``hidden``."""
    evidence = [item for item in alarm.evidence if item.term not in hidden]
    return msgspec.structs.replace(alarm, classes=list(alarm.classes), evidence=evidence)
