"""The dashboard's data and routes, without a browser."""

import concurrent.futures
import json
import pickle
import re
import threading
import urllib.error
import urllib.parse
import urllib.request

import pytest

import streamsel
from streamsel.selection.explanation import Explainer
from streamsel.web import dashboard, page
from streamsel.web.server import HttpServer
from streamsel.web.view import CountsView
from tests.support.streams import generate_topical_texts
from tests.web.monitors import create_news_monitor, generate_news, train_monitor


def fetch_json(server, route, **query):
    url = f"{server.url}/dashboard/{route}?{urllib.parse.urlencode(query)}"
    with urllib.request.urlopen(url, timeout=60) as response:
        return json.load(response)


def create_server(monitor, lock=None):
    lock = lock or threading.Lock()
    return HttpServer(
        dashboard.create_dashboard_routes(monitor.selector, monitor, lock, lambda: "fine"), 0
    )


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("half_life", [None, 200, "auto"])
def test_summary_matches_rank(half_life, multi_label):
    texts, labels = generate_topical_texts(600, classes=7, vocabulary=200)
    if multi_label:
        labels = [[label, "extra"][: number % 3] for number, label in enumerate(labels)]
    selector = streamsel.Selector(min_df=2, half_life=half_life)
    selector.learn_many(texts, labels)
    summary = CountsView(selector.copy_counts()).summary
    for score in ("chi2", "ece", "ig"):
        displayed = [tuple(row.values()) for row in summary["rankings"][score]]
        assert displayed == [item[:3] for item in selector.rank(15, score)]
    assert {each["label"]: tuple(each["terms"]) for each in summary["classes"]} == {
        label: selector.rank(10, label=label).terms for label in selector.classes
    }


@pytest.mark.parametrize("settings", [{}, {"aggregate": "round_robin"}, {"fdr": 0.01}])
def test_explain_batch_matches_single(settings):
    selector = streamsel.Selector(k=20, never_keep=["w1"], always_keep=["unseen"], **settings)
    selector.learn_many(*generate_topical_texts(300))
    terms = ["w0", "absent", "W0", "w1", "unseen", *(f"w{n}" for n in range(400, 1, -9))]
    explainer = Explainer(selector.copy_counts().counter, selector.settings, selector.vocabulary)
    batch_results = explainer.explain(terms)
    assert batch_results == list(map(selector.explain, terms))
    selected, ranking = selector.rank(), selector.rank(k=10**6)
    for explanation in batch_results:
        assert explanation.selected == (explanation.term in selected)
        if explanation.rank and not settings:
            assert explanation.rank == ranking.ranks[explanation.term] + 1


def test_view_unaffected_by_later_learning():
    selector = create_news_monitor().selector
    view, expected = CountsView(selector.copy_counts()), CountsView(selector.copy_counts()).summary
    selector.learn_many(["w0 w1 later"] * 500, ["later"] * 500)
    assert view.summary == expected


def test_cache_copies_once_per_version_and_scores_unlocked(monkeypatch):
    monitor, lock, copies, scorings = create_news_monitor(), threading.Lock(), [], []

    class RecordingView(CountsView):
        def __init__(self, counts):
            copies.append(lock.locked())
            super().__init__(counts)

        def _summarize_classes(self):
            scorings.append(lock.locked())
            return super()._summarize_classes()

    monkeypatch.setattr(dashboard, "CountsView", RecordingView)
    monkeypatch.setattr(dashboard, "_MIN_REFRESH_SECONDS", -60)
    with (
        create_server(monitor, lock) as server,
        concurrent.futures.ThreadPoolExecutor() as executor,
    ):
        [digest] = set(executor.map(lambda _: fetch_json(server, "data")["digest"], range(6)))
        assert fetch_json(server, "data", digest=digest).keys() == {"status", "digest"}
        assert fetch_json(server, "explain", term='"quake"')[0][1]["selected"]
        monitor.learn_one("no label")
        assert fetch_json(server, "data", digest=digest)["drift"]["documents"] == 5001
        assert (copies, scorings) == ([True], [False])
        monitor.selector.rescore()
        assert (
            fetch_json(server, "data")["counts"]["vocabulary"]["version"]
            == monitor.selector.version
        )
        assert (copies, scorings) == ([True, True], [False, False])


def test_cache_hit_without_lock(monkeypatch):
    monkeypatch.setattr(dashboard, "_MIN_REFRESH_SECONDS", 60)
    lock = threading.Lock()
    with create_server(create_news_monitor(), lock) as server:
        first = fetch_json(server, "data")
        with lock:
            assert fetch_json(server, "data") == first


def test_cache_released_after_idle_timeout(monkeypatch):
    monkeypatch.setattr(dashboard, "_IDLE_TIMEOUT_SECONDS", 0.01)
    cache = dashboard._DashboardCache(create_news_monitor().selector, None, threading.Lock())
    before = cache.explain_term("quake")
    cache._idle_timer.join(5)
    assert cache._view is None
    assert cache.explain_term("quake") == before


def test_explain_malformed_term():
    with create_server(streamsel.DriftMonitor()) as server:
        for term in ["", "oil", "{}", '"\\ud800"', "[" * 5000, "1e999", '[{"a":1}]']:
            with pytest.raises(urllib.error.HTTPError, match="400") as error:
                fetch_json(server, "explain", term=term)
            assert "term must be JSON" in json.load(error.value)["error"]


def test_never_keep_applies_retroactively():
    monitor = create_news_monitor(first="hushhush")
    assert "hushhush" in page.render_report(monitor)
    monitor.selector.mutate({"never_keep": ["HushHush"]})
    assert "hushhush" not in page.render_report(monitor).lower()
    with create_server(monitor) as server:
        responses = [
            fetch_json(server, "data"),
            fetch_json(server, "explain", term='"hushhush"')[0][1],
        ]
    assert "hushhush" not in json.dumps(responses).lower()


def test_report_omits_terms_below_min_df():
    monitor = create_news_monitor()
    monitor.learn_one("janedoe", "c0")
    assert "janedoe" not in page.render_report(monitor)


@pytest.mark.parametrize("min_df", [None, "distinct"])
def test_rare_terms_and_labels_appear_nowhere(min_df):
    texts, labels = generate_topical_texts(1000, vocabulary=300)
    texts[600:600] = ["janedoe hunter2 w0"] * 8 + [f"johnroe w{i}" for i in range(4)]
    labels[600:600] = ["ticket-4711"] * 8 + ["ticket-4712"] * 4
    monitor = streamsel.DriftMonitor(streamsel.Selector(min_df=min_df))
    train_monitor(monitor, texts[:750], labels[:750])
    with create_server(monitor) as server:
        outputs = [fetch_json(server, "data"), fetch_json(server, "search", query="w0")]
        for route, name, format_query in [
            ("search", "query", str),
            ("explain", "term", json.dumps),
        ]:
            rare, repeated, unseen = (
                fetch_json(server, route, **{name: format_query(term)})[0][1]
                for term in ("johnroe", "janedoe", "unseen")
            )
            assert rare == repeated == unseen
            assert "fewer than 5 documents" in rare["reason"]
    for output in (json.dumps(outputs), page.render_report(monitor)):
        assert '"c0"' in output
        assert not re.findall("janedoe|hunter2|johnroe|ticket-471", output)


@pytest.mark.parametrize("labelled", [True, False])
def test_alarm_from_lower_min_df_is_redacted(labelled):
    monitor = streamsel.DriftMonitor()
    texts, labels = generate_topical_texts(1700, vocabulary=300)
    texts[1500:] = [f"{text} quake" for text in texts[1500:]]
    texts[1500:1504] = [f"{text} janedoe" for text in texts[1500:1504]]
    train_monitor(monitor, texts, labels if labelled else None)
    assert {"quake", "janedoe"} <= {term for alarm in monitor.alarms for term in alarm.terms}
    with create_server(monitor) as server:
        drift = fetch_json(server, "data")["drift"]
    assert "quake" in drift["alarms"][0]["terms"]
    assert "janedoe" not in json.dumps(drift) + page.render_report(monitor)


def test_report_of_distinct_selector_is_unchanged():
    monitor = streamsel.DriftMonitor(streamsel.Selector(min_df="distinct"))
    report = train_monitor(monitor, *generate_news()).report()
    assert report["alarms"]
    redacted = CountsView(monitor.selector.copy_counts()).redact_report(report)
    assert json.dumps(redacted) == json.dumps(report)


def test_report_of_restored_monitor_with_tuple_terms():
    monitor = pickle.loads(pickle.dumps(create_news_monitor(first=("new", ("york", 1)))))
    report = CountsView(monitor.selector.copy_counts()).redact_report(monitor.report())
    assert ("new", ("york", 1)) in report["alarms"][0]["terms"]
    assert ("new", ("york", 1)) in report["history"][-1]["leading"]


def test_explicit_min_df_replaces_distinct_rule():
    monitor = streamsel.DriftMonitor(streamsel.Selector(min_df=1))
    monitor.learn_many(["janedoe", "hello"], ["rare", "other"])
    with create_server(monitor) as server:
        [[_, explanation]] = fetch_json(server, "search", query="JaneDoe")
    assert explanation["classes"][0][0] == "rare"


@pytest.mark.parametrize("query", ["", " ", "a" * 501])
def test_search_invalid_length(query):
    with create_server(streamsel.DriftMonitor()) as server:
        with pytest.raises(urllib.error.HTTPError, match="400") as error:
            fetch_json(server, "search", query=query)
        assert "1 to 500 characters" in json.load(error.value)["error"]


@pytest.mark.parametrize("query", ["!?", "\0", "1e999", "9" * 400, "a " * 250, "\uffff", "true"])
def test_search_unusual_query(query):
    with create_server(streamsel.DriftMonitor()) as server:
        [(_, explanation)] = fetch_json(server, "search", query=query)
    assert not explanation["selected"]


def test_report_size_limit_keeps_displayed_terms(monkeypatch):
    monkeypatch.setattr(page, "_MAX_EXPLAINED_BYTES", 40_000)
    data = json.loads(
        re.search(r'application/json">(.*?)</script>', page.render_report(create_news_monitor()))[1]
    )
    assert 30_000 < len(json.dumps(data["explained"], separators=",:")) < 41_000
    displayed = {term for each in data["counts"]["classes"] for term in each["terms"]}
    assert {"quake", "ballot", *displayed} <= dict(data["explained"]).keys()
