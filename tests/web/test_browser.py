"""End-to-end tests of the dashboard in Chromium."""

import json
import threading

import pytest
from playwright.sync_api import expect

import streamsel
from streamsel.web.dashboard import create_dashboard_routes
from streamsel.web.server import HttpServer
from tests.support.harness import wait_for_broker
from tests.support.kafka_stream import run_cli
from tests.support.streams import generate_topical_texts
from tests.web.browser import capture_canvas, search_term
from tests.web.monitors import create_news_monitor, train_monitor

pytestmark = pytest.mark.browser


def test_timeline_marker_selects_alarm(page, open_report, news_monitor):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    url = open_report(news_monitor)
    expect(page.locator("#status")).to_contain_text("5,000 documents")
    expect(page.locator("#alarm .term").first).to_have_text("ballot")
    expect(page.locator(".alarm-marker")).to_have_count(2)

    page.get_by_role("button", name="Alarm 1.").click()
    alarm = news_monitor.alarms[0]
    item, counts = alarm.evidence[0], page.locator("#alarm .count")
    expect(page.locator("#alarm h2")).to_have_text("Terms surged in c0")
    expect(counts.nth(0)).to_have_text(f"{item.before} of {item.documents_before:,}")
    expect(counts.nth(1)).to_have_text(f"{item.after} of {item.documents_after}")
    expect(page.locator("#changes dd").first).to_contain_text("quake")
    plot, marker = (
        page.locator(each).first.bounding_box() for each in ("#timeline .u-over", ".alarm-marker")
    )
    relative_x = (marker["x"] + marker["width"] / 2 - plot["x"]) / plot["width"]
    assert relative_x == pytest.approx(alarm.document / 5000, abs=0.005)
    page.locator("#alarm-list").get_by_role("button", name="ballot").click()
    expect(page.locator("#alarm")).to_contain_text("Alarm 2 of 2")
    assert requests == [url]


def test_charts_hover_and_click(page, open_report, news_monitor):
    open_report(news_monitor)
    expect(page.locator("#leading .term").first).to_have_text(
        news_monitor.selector.vocabulary[0].term
    )
    before = capture_canvas(page, "ranks")
    page.locator("#leading .term").first.hover()
    expect(page.locator("#rankings .highlighted")).to_have_count(3)
    assert capture_canvas(page, "ranks") != before

    plot = page.locator("#timeline .u-over")
    plot.click(position={"x": plot.bounding_box()["width"] / 5, "y": 60})
    expect(page.locator("#timeline .tooltip")).to_contain_text("Document 1,000")
    expect(page.locator("#changes")).to_contain_text("at document 1,000")
    [entry] = [each for each in news_monitor.report()["history"] if each["document"] == 1000]
    expect(page.locator("#changes dd").nth(0).locator(".term")).to_have_text(entry["entered"])
    expect(page.locator("#changes dd").nth(1).locator(".term")).to_have_text(entry["left"])

    before = capture_canvas(page, "timeline")
    page.get_by_label("What the timeline measures").select_option("Documents remembered")
    assert capture_canvas(page, "timeline") != before


def test_report_matches_selector(page, open_report, news_monitor):
    selector = news_monitor.selector
    open_report(news_monitor)
    for index, score in enumerate(["chi2", "ece", "ig"]):
        terms = page.locator(".ranking").nth(index).locator(".term")
        expect(terms).to_have_text(list(selector.rank(15, score).terms))
    card = page.locator("article", has_text="c1")
    expect(card.locator(".term")).to_have_text(list(selector.rank(10, label="c1").terms))

    card.get_by_role("button", name="ballot").click()
    cells = [f"{cell:,.0f}" for cell in selector.table("ballot", "c1")]
    expect(page.locator(".cells tbody tr").first.locator("td:nth-child(n+3)")).to_have_text(cells)
    last_term = selector.rank(k=1000)[-1].term
    reason = selector.explain(last_term).reason
    expect(search_term(page, f" {last_term.upper()} ")).to_contain_text(f"Not selected: {reason}.")
    expect(search_term(page, "zebra")).to_contain_text("this is not one of them")


def test_markup_is_escaped(page, open_report):
    term, other = "</script><script>window.broken=1</script>", "<!--<script>$data"
    label = "<img src=x onerror=window.broken=1>"
    open_report(create_news_monitor(term, other, label), "<b>file</b>")
    expect(page.locator("#status span").first).to_have_text("<b>file</b>")
    expect(page.locator("#alarm .term").first).to_have_text(other)
    page.get_by_role("button", name="Previous alarm").click()
    expect(page.locator("#alarm h2")).to_have_text(f"Terms surged in {label}")
    expect(search_term(page, term).locator("td").first).to_have_text(label)
    expect(page.locator("#explained-term")).to_have_text(term)
    assert page.evaluate("[window.broken, document.scripts.length]") == [None, 2]
    assert page.locator("img").count() == 0
    # The Content Security Policy rejects any assignment of markup.
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<p>'")


def test_non_string_terms_and_labels(page, open_report):
    open_report(create_news_monitor(("new", "york"), 0, label=False))
    expect(page.locator("#alarm .term").first).to_have_text("0")
    expect(search_term(page, "new york").locator("td").first).to_have_text("false")
    expect(search_term(page, "0").locator("td").first).to_have_text("c1")


def test_phone_dark_many_chinese_classes(page, open_report):
    names = [f"类别{number}" + "很长" * (number % 2 * 20) for number in range(77)]
    texts = [f"这场篮球比赛{chr(0x5000 + n % 77)} {'x' * 40}{n % 77} {n}" for n in range(1500)]
    page.set_viewport_size({"width": 375, "height": 700})
    open_report(
        train_monitor(streamsel.DriftMonitor(), texts, [names[n % 77] for n in range(1500)])
    )
    light = capture_canvas(page, "ranks")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 21)")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert capture_canvas(page, "ranks") != light

    expect(page.locator("article")).to_have_count(16)
    for _ in range(2):
        page.get_by_role("button", name="Show more").click()
    expect(page.locator("article")).to_have_count(77)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_label("Find a class").fill("类别76")
    expect(page.locator("article")).to_contain_text(chr(0x5000 + 76))
    dialog = search_term(page, "篮球")
    expect(dialog).to_contain_text("Its strongest classes")
    assert dialog.evaluate("node => node.scrollWidth <= node.clientWidth")


def test_report_unlabelled_stream(page, open_report):
    unlabelled = create_news_monitor(labelled=False)
    unlabelled.learn_many([f"eclipse w{n} w{n + 1} w{n * 7}" for n in range(20)])
    open_report(unlabelled)
    expect(page.locator("#status")).to_contain_text("5,020 unlabelled")
    expect(page.locator("#rising .subject", has_text="eclipse")).to_have_text("eclipse")
    expect(page.locator("#rankings")).to_contain_text("No document has had a label yet")
    page.get_by_role("button", name="Alarm 1.").click()
    expect(page.locator("#alarm .term").first).to_have_text("quake")


def test_live_page_lifecycle(page):
    monitor, lock = streamsel.DriftMonitor(), threading.Lock()
    texts, labels = generate_topical_texts(2000, vocabulary=300)
    routes = create_dashboard_routes(monitor.selector, monitor, lock, lambda: "Reading news")
    with HttpServer(routes, 0) as server:
        page.goto(server.url)
        expect(page.locator("#alarm h2")).to_have_text("Waiting for the first document")
        expect(page.locator("#status > *")).to_have_text(["Live", "Reading news", "0 documents"])
        expect(search_term(page, "w0")).to_contain_text("fewer than 5 documents")
        page.keyboard.press("Escape")

        with lock:
            train_monitor(monitor, ["once", *texts[1:1500]], labels[:1500])
        expect(page.locator("#alarm h2")).to_have_text("No change found in 1,500 documents")
        expect(search_term(page, "Once")).to_contain_text("fewer than 5 documents")
        page.keyboard.press("Escape")

        focused_term = page.locator(".ranking").first.get_by_role("button", name="w0", exact=True)
        focused_term.focus()
        with lock:
            changed = zip(texts[1500:], labels[1500:], strict=True)
            train_monitor(
                monitor,
                [text + " quake" * (original_label == "c0") for text, original_label in changed],
                labels[1500:],
            )
        expect(page.locator("#alarm .term").first).to_have_text("quake")
        expect(focused_term).to_be_focused()

    expect(page.locator("#status")).to_contain_text("No connection")
    expect(page.locator("#alarm .term").first).to_have_text("quake")
    expect(search_term(page, "w0")).to_contain_text("The server does not answer")


def test_report_timestamp_out_of_range(page, open_report):
    open_report(
        train_monitor(streamsel.DriftMonitor(), *generate_topical_texts(500), [-1e15] * 500)
    )
    expect(page.locator("#changes")).to_contain_text("at document 500")


def test_drift_command_html_option(page, tmp_path, capsys):
    file, output_path = tmp_path / "tickets.jsonl", tmp_path / "report.html"
    texts = [f"order {n} " + ("is late" if n < 500 else "支付 declined") for n in range(700)]
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    for invalid_path in (file, tmp_path, tmp_path / "absent" / "report.html"):
        assert run_cli("drift", file, "--html", invalid_path) == 2
    assert run_cli("drift", file, "--html", output_path, "--format", "json") == 0
    [alarm] = json.loads(capsys.readouterr().out)["alarms"]
    page.goto(output_path.as_uri())
    expect(page.locator("#status span").first).to_have_text("tickets.jsonl")
    expect(page.locator("#alarm .term")).to_have_text(alarm["terms"])
    assert "支付" in alarm["terms"]


@pytest.mark.kafka
def test_service_serves_dashboard(page, stream):
    records = [
        {"text": f"{word} copy{i}", "label": label}
        for i in range(20)
        for word, label in [("cheap", "spam"), ("hi", "ham")]
    ]
    stream.send_raw([json.dumps(record).encode() for record in records])
    with stream.create_service(http="0") as service:
        page.goto(service.url)
        expect(page.locator("#status")).to_contain_text(f"Reading {stream.topic}, 0 behind")
        expect(page.locator("#status")).to_contain_text("40 documents")
        expect(page.locator("article", has_text="spam").locator(".term")).to_have_text("cheap")
        expect(page.locator("#status b")).to_have_text("Live")

        stream.send_raw([b"not json"] * 30)
        expect(page.locator("#status b")).to_have_text("Rejecting records")
        expect(page.locator("#rejects")).to_contain_text(
            "30 records rejected in total: not_json 30"
        )


@pytest.mark.kafka
def test_service_status_with_frozen_broker(page, broker, stream):
    if broker is None:
        pytest.skip("an external broker cannot be suspended")
    short_timeouts = {"request_timeout_ms": 2000, "bootstrap_timeout_ms": 2000}
    stream.send_raw([b'{"text": "hi", "label": "ham"}'])
    with stream.create_service(http="0", kafka=short_timeouts) as service:
        page.goto(service.url)
        expect(page.locator("#status b")).to_have_text("Live")
        broker.suspend_process()
        try:
            expect(page.get_by_role("alert")).to_contain_text("kafka is failing", timeout=60_000)
        finally:
            broker.resume_process()
            wait_for_broker(broker.address)
        expect(page.locator("#status b")).to_have_text("Live", timeout=60_000)


def test_live_page_without_monitor(page, news_monitor):
    with HttpServer(
        create_dashboard_routes(news_monitor.selector, None, threading.Lock()), 0
    ) as server:
        page.goto(server.url)
        expect(page.locator("#alarm h2")).to_have_text("Drift is not monitored")
        expect(page.locator(".ranking")).to_have_count(3)
