from streamsel.runtime.counters import MonotonicCounters

KEY = ("documents",)


def test_total_never_falls(tmp_path):
    path = tmp_path / "counters.json"
    counters, totals = MonotonicCounters(path, {KEY: 100}, is_reset=False), []
    for value in (110, 105, 107):  # A retraction in the middle.
        counters.save_values({KEY: value})
        totals.append(counters.totals[KEY])
    restored = MonotonicCounters(path, {KEY: 50}, is_reset=False)
    assert (totals, restored.totals[KEY]) == ([110, 110, 112], 112)
    restored.save_values({KEY: 53})
    assert restored.totals[KEY] == 115


def test_total_resets_to_zero_without_its_file(tmp_path):
    assert MonotonicCounters(tmp_path / "new", {KEY: 100}, is_reset=True).totals == {KEY: 0}
