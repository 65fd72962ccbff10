"""The settings of the drift monitor."""

import dataclasses

from streamsel.settings import declare_setting, require_between


@dataclasses.dataclass(frozen=True)
class DriftSettings:
    """When a drift monitor raises an alarm."""

    false_alarm_rate: float = declare_setting(
        5e-6, "The most false alarms to expect per document, in a stream that does not change."
    )

    def __post_init__(self) -> None:
        require_between("false_alarm_rate", self.false_alarm_rate, 0, 0.01)
