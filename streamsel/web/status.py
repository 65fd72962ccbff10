"""The health and the live metrics of a service, as the dashboard displays it."""

import dataclasses
from collections.abc import Container, Mapping, Sequence
from typing import Any, Literal, TypedDict

from streamsel.documents import Label

# The status is "rejecting" from this share of the recent records. Isolated bad records are only
# counted.
_REJECTING_SHARE = 0.1
# The decay per record of `RejectRate`, which makes it an average over about 100 records.
_DECAY = 0.99


class ClassMetrics(TypedDict):
    label: Label
    precision: float | None
    recall: float | None
    support: int


class ClassifierMetrics(TypedDict):
    """Prequential metrics over the last ``documents`` labelled documents."""

    version: int
    documents: int
    accuracy: float
    macro_f1: float
    log_loss: float
    classes: Sequence[ClassMetrics]


class JoinMetrics(TypedDict):
    pending_documents: int
    pending_labels: int
    joined: int
    corrected: int
    retracted: int
    expired: int
    unmatched: int
    mean_delay_seconds: float | None


@dataclasses.dataclass(frozen=True)
class ServiceStatus:
    """The page displays the strings verbatim, so they must not quote a document or a secret."""

    #: The prefix of the status line, such as "Reading tickets, 12 behind".
    summary: str = ""
    #: The error message of each failing part.
    problems: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: The total number of rejected records, by cause.
    reject_counts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    #: `RejectRate.share`.
    recent_reject_share: float = 0.0
    is_standby: bool = False
    classifier: ClassifierMetrics | None = None
    join: JoinMetrics | None = None

    @property
    def state(self) -> Literal["failing", "standby", "rejecting", "live"]:
        if self.problems:
            return "failing"
        if self.is_standby:
            return "standby"
        return "rejecting" if self.recent_reject_share >= _REJECTING_SHARE else "live"

    def to_dict(self, visible_labels: Container[Label]) -> dict[str, Any]:
        """Return JSON values, without the metrics of classes outside ``visible_labels``."""
        classifier = self.classifier and {
            **self.classifier,
            "classes": [
                row for row in self.classifier["classes"] if row["label"] in visible_labels
            ],
        }
        counts = sorted(self.reject_counts.items(), key=lambda item: -item[1])
        return {
            "state": self.state,
            "summary": self.summary,
            "problems": list(self.problems.items()),
            "reject_counts": [(cause, count) for cause, count in counts if count],
            "recent_reject_share": self.recent_reject_share,
            "classifier": classifier,
            "join": self.join,
        }


class RejectRate:
    """An exponentially weighted share of rejected records. Any thread may read `share`.

    >>> rate = RejectRate()
    >>> rate.add_batch(record_count=4, reject_count=3)
    >>> round(rate.share, 2)
    0.75
    """

    def __init__(self) -> None:
        self.share = 0.0
        self._record_count = 0

    def add_batch(self, record_count: int, reject_count: int) -> None:
        if record_count:
            self._record_count += record_count
            # The denominator removes the bias toward the initial value.
            weight = (1 - _DECAY**record_count) / (1 - _DECAY**self._record_count)
            self.share += weight * (reject_count / record_count - self.share)
