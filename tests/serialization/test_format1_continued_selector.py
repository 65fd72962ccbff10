"""A selector of format 1 continues to learn as release 0.1.0 did."""

import pytest

from tests.support import format1

EXPECTED = format1.read_expected()["fixtures"]
PENDING = format1.list_fixtures("selector_auto_pending")


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in format1.list_fixtures("selector", "pruned", "pipeline")
        if name not in PENDING
    ],
)
def test_continue_learning(name, tmp_path):
    model = format1.load_fixture(name, tmp_path)
    format1.learn_continuation(model, EXPECTED[name]["continuation"])
    format1.assert_view(model, EXPECTED[name]["continued"])


@pytest.mark.parametrize("name", PENDING)
def test_continue_confirms_pending_change(name, tmp_path):
    selector = format1.load_fixture(name, tmp_path)
    format1.learn_continuation(selector, EXPECTED[name]["continuation"])
    assert selector.memory == pytest.approx(EXPECTED[name]["loaded"]["selector"]["memory"] + 300)
    selector.half_life = None
    assert selector.memory == pytest.approx(selector.documents)


@pytest.mark.parametrize("name", PENDING)
def test_continue_cancels_pending_change(name, tmp_path):
    expected = EXPECTED[name]["alternative"]
    selector = format1.load_fixture(name, tmp_path)
    format1.learn_continuation(selector, expected["continuation"])
    assert selector.horizon_start == 0
    for term, tables in expected["continued"]["selector"]["tables"]:
        for label, table in zip(selector.classes, tables, strict=True):
            assert selector.table(term, label) == pytest.approx(table, abs=1e-9)
