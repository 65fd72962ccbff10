"""The service's health, classifier metrics, join counts and forgetting."""

import pytest
from playwright.sync_api import expect

import streamsel
from streamsel.web.status import RejectRate, ServiceStatus
from tests.support.streams import generate_topical_texts
from tests.web.browser import assert_accessible, assert_text_fits
from tests.web.monitors import train_monitor

CLASSIFIER = {
    "version": 7,
    "documents": 1000,
    "accuracy": 0.9125,
    "macro_f1": 0.88,
    "log_loss": 0.3141,
    "classes": [
        {"label": "c0", "precision": 0.5, "recall": None, "support": 0},
        {"label": "c1", "precision": 0.95, "recall": 0.9, "support": 999},
        {"label": "order-4711", "precision": None, "recall": 0.0, "support": 1},
    ],
}
JOIN = {
    "pending_documents": 12_345,
    "pending_labels": 2,
    "joined": 3,
    "corrected": 4,
    "retracted": 5,
    "expired": 6,
    "unmatched": 0,
    "mean_delay_seconds": 5400.0,
}


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([(0, 0)], "live"),
        ([(3, 3)], "rejecting"),
        ([(1000, 0), (1, 1)], "live"),
        ([(10**6, 0), *[(1, 1)] * 20], "rejecting"),
        ([(10**6, 10**6), (500, 0)], "live"),
        ([(500, 5)] * 100, "live"),
    ],
)
def test_state_follows_recent_rejects(batches, expected):
    rate = RejectRate()
    for record_count, reject_count in batches:
        rate.add_batch(record_count, reject_count)
    assert ServiceStatus(recent_reject_share=rate.share).state == expected


@pytest.mark.browser
@pytest.mark.usefixtures("every_display")
def test_page_shows_health_and_metrics(page, open_live_page, news_monitor):
    status = ServiceStatus("Reading news")
    open_live_page(news_monitor, lambda: status)
    indicator, health = page.locator("#status b"), page.locator("#health")
    expect(indicator).to_have_text("Live")
    expect(health).to_have_text("")
    expect(page.locator("#metrics")).to_be_hidden()
    live_colour = indicator.evaluate("node => getComputedStyle(node).color")

    rejects = {"no_text": 3, "empty": 0, "not_json": 1200}
    status = ServiceStatus(reject_counts=rejects, recent_reject_share=1.0)
    expect(indicator).to_have_text("Rejecting records")
    expect(indicator).not_to_have_css("color", live_colour)
    expect(health).to_have_text(
        "100% of recent records were rejected. "
        "1,203 records rejected in total: not_json 1,200, no_text 3"
    )

    status = ServiceStatus(is_standby=True)
    expect(indicator).to_have_text("Standby")
    expect(indicator).not_to_have_css("color", live_colour)

    status = ServiceStatus(problems={"kafka": "<no brokers>"}, classifier=CLASSIFIER, join=JOIN)
    expect(indicator).to_have_text("Failing")
    expect(indicator).not_to_have_css("color", live_colour)
    expect(page.get_by_role("alert")).to_have_text("kafka is failing: <no brokers>")
    expect(page.locator("#classifier dd")).to_have_text(["91.3%", "88.0%", "0.314"])
    expect(page.locator("#class-metrics td")).to_have_text(
        ["c1", "95.0%", "90.0%", "999", "c0", "50.0%", "–", "0"]
    )
    expect(page.locator("#join-card dd")).to_have_text(
        ["12,345", "2", "3", "4", "5", "6", "0", "1.5 hours"]
    )
    expect(page.locator("header")).to_contain_text("labelled documents")
    assert_text_fits(page)
    assert_accessible(page, "header, #health, #metrics")


@pytest.fixture(scope="module")
def relabelled_monitor():
    texts, labels = generate_topical_texts(4000, vocabulary=300)
    rotation = {"c0": "c1", "c1": "c2", "c2": "c0"}
    labels[2500:] = map(rotation.get, labels[2500:])
    return train_monitor(streamsel.DriftMonitor(), texts, labels)


@pytest.mark.browser
@pytest.mark.usefixtures("every_display")
def test_page_lists_horizon_changes(page, open_live_page, relabelled_monitor):
    changes = relabelled_monitor.selector.horizon_changes
    assert changes
    open_live_page(relabelled_monitor)
    rows = page.locator("#forgetting-card tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(
        [f"{each.document:,}" for each in reversed(changes)]
    )
    expect(rows.last).to_contain_text(f"Documents from {changes[0].new_start:,} on")
    expect(page.locator("#timeline .horizon-marker")).to_have_count(len(changes))
    assert_text_fits(page)
