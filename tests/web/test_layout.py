"""Accessibility, long names, the time axis and printing."""

import datetime
import io
import itertools

import pypdf
import pytest
from playwright.sync_api import expect

from tests.web.browser import assert_accessible, assert_text_fits, search_term
from tests.web.monitors import START_TIME, create_news_monitor

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("every_display")]

LONG_LABEL = "customer_support/billing/" * 4 + "refund_not_received"
EVENT_TIMES = {
    "gap": [START_TIME + 600 * i + 90 * 86_400 * (i > 2100) for i in range(5000)],
    "newest_first": [START_TIME - 600 * i for i in range(5000)],
    "one_bad_date": [START_TIME + 600 * i + 10**7 * (i == 100) for i in range(5000)],
    "hours": [START_TIME + 2 * i for i in range(5000)],
}


@pytest.fixture(scope="module")
def long_label_monitor():
    return create_news_monitor(label=LONG_LABEL)


@pytest.fixture(scope="module", params=EVENT_TIMES)
def dated_monitor(request):
    times = EVENT_TIMES[request.param]
    return create_news_monitor(times=times), times


def test_long_class_name_fits_and_page_is_accessible(page, open_report, long_label_monitor):
    open_report(long_label_monitor, fragment="#alarm=1")
    expect(page.locator("#alarm h2")).to_contain_text(LONG_LABEL)
    assert_text_fits(page)
    assert_accessible(page)
    expect(search_term(page, "quake")).to_contain_text(LONG_LABEL)
    assert_text_fits(page)
    assert_accessible(page)


def test_axis_shows_dates_of_documents(page, open_report, dated_monitor):
    monitor, times = dated_monitor
    open_report(monitor)
    alarm_date = datetime.datetime.fromtimestamp(times[monitor.alarms[-1].document], datetime.UTC)
    expect(page.locator("#alarm .heading p")).to_contain_text(f"{alarm_date.day} {alarm_date:%b}")
    texts = page.locator("#timeline canvas").evaluate("canvas => canvas.texts")
    ticks = [[text for _, text in group] for _, group in itertools.groupby(texts, lambda t: t[0])]
    dated_ticks = [tick for tick in ticks if len(tick) > 1 and not tick[0].endswith("%")]
    assert len(dated_ticks) >= 2
    assert len({tuple(tick[1:]) for tick in dated_ticks}) == len(dated_ticks)
    for document, *lines in dated_ticks:
        index = int(document.replace(",", ""))
        nearby = [
            datetime.datetime.fromtimestamp(t, datetime.UTC)
            for t in times[max(index - 20, 0) : index + 1]
        ]
        expected = [[f"{t.day} {t:%b %Y}", f"{t:%H:%M}"][: len(lines)] for t in nearby]
        assert [line.replace("Sept", "Sep") for line in lines] in expected


def test_printed_report_is_complete_and_light(page, open_report, news_monitor):
    open_report(news_monitor)
    pages = pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    text = " ".join(" ".join(each.extract_text() for each in pages).split())
    for alarm in news_monitor.alarms:
        assert f"near document {alarm.since:,}" in text
    assert "Explain a term" not in text

    page.emulate_media(media="print")
    expect(page.locator("#printed-alarms h2")).to_have_count(2)
    expect(page.locator("body")).to_have_css("color", "rgb(27, 29, 33)")
    assert page.locator("#timeline canvas").bounding_box()["width"] == 680
    is_scrollable = "nodes => nodes.some((node) => node.scrollHeight > node.clientHeight)"
    assert not page.locator(".scrolling").evaluate_all(is_scrollable)
