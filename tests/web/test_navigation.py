"""URLs and keyboard navigation."""

import re

import pytest
from playwright.sync_api import expect

import streamsel
from tests.web.browser import assert_accessible, search_term
from tests.web.monitors import generate_news, train_monitor

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("every_display")]


def press_tab_until(page, selector):
    for _ in range(100):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}")


def reopen_url(page):
    url = page.url
    page.goto("about:blank")
    page.goto(url)


def test_url_restores_selection(page, open_report, news_monitor):
    open_report(news_monitor)
    page.get_by_role("button", name="Previous alarm").click()
    assert page.url.endswith("#alarm=1")
    page.get_by_role("button", name="Previous vocabulary").click()
    changes = page.locator("#changes").inner_text()
    page.locator("#classes").get_by_role("button", name="c2", exact=True).click()
    search_term(page, "Quake")

    reopen_url(page)
    expect(page.get_by_role("dialog", name="Quake")).to_contain_text("Selected")
    page.keyboard.press("Escape")
    expect(page).to_have_url(re.compile(r"#alarm=1&moment=\d+&class=c2$"))
    expect(page.locator("#alarm")).to_contain_text("Alarm 1 of 2")
    expect(page.locator("#changes")).to_have_text(changes, use_inner_text=True)
    expect(page.locator("article.selected h3")).to_have_text("c2")
    expect(page.locator("article.selected")).to_be_in_viewport()

    page.locator("#alarm .term").first.click()
    page.reload()
    expect(page.get_by_role("dialog", name="quake")).to_contain_text("Selected")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_url_with_unknown_or_malformed_values(page, open_report, news_monitor):
    url = open_report(news_monitor, fragment="#alarm=7&class=<b>x")
    expect(page.locator("#alarm")).to_contain_text("Alarm 7 is not stored")
    expect(page.locator("#classes")).to_contain_text("There is no class <b>x.")
    page.goto(f"{url}#alarm=first&moment=-1&term=%7B%")
    expect(page.locator("#alarm")).to_contain_text("Alarm 2 of 2")
    expect(page.get_by_role("dialog")).to_contain_text("this is not one of them")


def test_open_alarm_stays_when_new_one_arrives(page, open_live_page):
    documents, labels = generate_news()
    monitor = streamsel.DriftMonitor(streamsel.Selector(k=50, half_life=None))
    lock = open_live_page(train_monitor(monitor, documents[:3000], labels[:3000]))
    expect(page.locator("#alarm")).to_contain_text("Alarm 1 of 1")
    with lock:
        train_monitor(monitor, documents[3000:], labels[3000:])
    expect(page.locator("#alarm")).to_contain_text("Alarm 1 of 2")
    page.get_by_role("button", name="1 new alarm").click()
    expect(page.locator("#alarm")).to_contain_text("Alarm 2 of 2")
    expect(page.locator("#new-alarms")).to_be_empty()

    with lock:
        train_monitor(monitor, [""] * 750, labels[:750])
    expect(page.locator("#alarm")).to_contain_text("Alarm 2 of 3")
    page.get_by_role("button", name=f"1 new alarm: {monitor.alarms[-1].title}").click()
    expect(page.locator("#alarm .severity")).to_have_text("critical")
    expect(page.locator("#alarm")).to_contain_text("of documents have no term")
    expect(page.locator("#alarm dd").first).to_have_text("0%")
    assert_accessible(page, "#alarms, .markers")


def test_keyboard_reaches_alarms_timeline_and_classes(page, open_report, news_monitor):
    open_report(news_monitor)
    press_tab_until(page, "#alarm-list button")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#alarm")).to_contain_text("Alarm 1 of 2")
    press_tab_until(page, ".alarm-marker")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#alarm")).to_contain_text("Alarm 2 of 2")
    expect(page.locator(".alarm-marker").last).to_be_focused()

    page.keyboard.press("Tab")
    for key, document in [("End", "5,000"), ("ArrowLeft", "4,750"), ("Home", "250")]:
        page.keyboard.press(key)
        expect(page.locator("#changes")).to_contain_text(f"at document {document} ")
    expect(page.get_by_role("slider")).to_be_focused()

    page.get_by_role("button", name="Skip to the classes").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("article .class-name").first).to_be_focused()
    term = page.locator("article .term").first
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog", name=term.inner_text())).to_contain_text("Selected")
    page.keyboard.press("Escape")
    expect(term).to_be_focused()
