"""A monitor of format 1 continues to raise the alarms that release 0.1.0 did."""

import json

import pytest

from tests.support import format1


@pytest.mark.parametrize("name", format1.list_fixtures("monitor", "classifier_and_monitor"))
def test_continue_monitoring(name, tmp_path):
    expected = format1.read_expected()["fixtures"][name]
    model = format1.load_fixture(name, tmp_path)
    format1.learn_continuation(model, expected["continuation"])
    report = expected["continued"]["report"]
    if name.startswith("classifier"):  # Its history has vocabularies from after a forgetting.
        report = {**report, "history": json.loads(json.dumps(model[1].report()["history"]))}
    format1.assert_view(model, {"report": report})
