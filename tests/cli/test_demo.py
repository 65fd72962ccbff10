import json
import re
import sys
import urllib.request

import pytest

from streamsel.cli import demo
from streamsel.demo import pipeline


def test_demo_follows_topic_shifts(run):
    status, out, _ = run("demo")
    assert status == 0
    assert "generated" in out
    assert out.count("alarm:") == 2
    rows = [line.split() for line in out.splitlines() if line.count("%") == 2]
    _, selected_accuracy, baseline_accuracy, *top_terms = rows[-1]
    assert int(selected_accuracy[:-1]) > 85 > int(baseline_accuracy[:-1])
    assert set(top_terms[-2:]) <= {
        "virus",
        "outbreak",
        "vaccine",
        "variant",
        "quarantine",
        "infections",
    }


@pytest.mark.parametrize(
    ("is_terminal", "flags", "expected"),
    [(True, [], ["Generated news"]), (False, ["--stay"], ["Generated news"]), (False, [], [])],
)
def test_demo_serves_until_interrupt(run, capsys, monkeypatch, is_terminal, flags, expected):
    summaries = []

    def fetch_and_interrupt():
        url = re.search(r"stays at (\S+)", capsys.readouterr().out)[1]
        with urllib.request.urlopen(f"{url}/dashboard/data", timeout=60) as response:
            summaries.append(json.load(response)["status"]["summary"])
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "DOCUMENTS_PER_PHASE", 0)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setattr(demo, "_wait_for_interrupt", fetch_and_interrupt)
    assert run("demo", *flags).status == 0
    assert summaries == expected


def test_emit_is_seeded(run):
    first, repeated, other = (run("demo", "--emit", "--seed", seed)[1] for seed in ("1", "1", "2"))
    assert first == repeated != other
    assert json.loads(first.splitlines()[0]).keys() == {"text", "label"}
