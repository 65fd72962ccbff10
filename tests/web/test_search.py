"""A search gives the explanation of `Selector.explain`, on the live page and in a report."""

import json
import random
from importlib import resources

import pytest
from playwright.sync_api import expect

import streamsel
from streamsel.text.analyzer import Analyzer
from tests.support.kafka_stream import run_cli
from tests.web.browser import search_term
from tests.web.monitors import train_monitor

pytestmark = pytest.mark.browser

QUERIES = [
    *("COVID-19", "Straße", "ΟΔΟΣ", "İzmir", "ＷＩＤＥ", "Ver\xadtrag", "Acme™", "cafe\u0301"),
    *("C++", "c#", "won’t", "Obama's", "l'eau", "3.14", "U.S.", "snake_case", "(oil)", "$5"),
    *("篮球比赛", "น้ำ", "ㅋㅋ", "مـــرحبا", "👍🏽", "🇫🇷", "👩‍💻", "New York City"),
]


def create_monitor(ngrams=1):
    selector = streamsel.Selector(min_df=2, tokenizer=streamsel.Tokenizer(ngrams=ngrams))
    texts = [f"{query} copy{i}" for i in range(6) for query in QUERIES]
    labels = [f"c{i % 2}" for i in range(len(texts))]
    return train_monitor(streamsel.DriftMonitor(selector), texts, labels)


@pytest.fixture(scope="module")
def monitor():
    return create_monitor()


def assert_search_matches_explain(page, selector, queries):
    for query in queries:
        terms = Analyzer(selector.token_settings).parse_query(query)
        explanations = list(map(selector.explain, terms))
        assert all(each.classes for each in explanations), query
        page.evaluate("query => { location.hash = new URLSearchParams({ search: query }) }", query)
        expect(page.locator("#explained-term")).to_have_text(query)
        expected = [f": {each.reason}." for each in explanations]
        expect(page.locator(".outcome"), query).to_contain_text(expected)
        expect(page.locator(".outcome"), query).to_have_count(len(terms))


@pytest.mark.parametrize("ngrams", [1, 2])
def test_report_search_matches_explain(page, open_report, ngrams):
    monitor = create_monitor(ngrams)
    open_report(monitor)
    assert_search_matches_explain(page, monitor.selector, QUERIES)


@pytest.mark.parametrize("ngrams", [1, 2])
def test_report_tokenizes_random_queries_like_analyzer(page, open_report, ngrams):
    pieces = [*"acsxé19 '.,_+#<>$¾·:\"篮球אבก้\u0301\u200d👍🏽🇫", "<email>", "++", "5\u20e3"]
    rng = random.Random(0)
    queries = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(5000)]
    open_report(monitor := create_monitor(ngrams))
    rules = json.loads(page.locator("#data").text_content())["query_rules"]
    script = (resources.files("streamsel.web") / "static/query.js").read_text("utf-8")
    tokenize = "(query) => tokenizeQuery(normalizeText(query, rules.character_map), rules)"
    function = f"([queries, rules]) => {{ {script}; return queries.map({tokenize}) }}"
    actual = [list(filter(None, terms)) for terms in page.evaluate(function, [queries, rules])]
    expected = map(Analyzer(monitor.selector.token_settings).parse_query, queries)
    differences = [row for row in zip(queries, actual, expected, strict=True) if row[1] != row[2]]
    assert not differences, str(differences[:20])


@pytest.mark.usefixtures("every_display")
def test_live_search_matches_explain(page, open_live_page, monitor):
    open_live_page(monitor)
    expect(search_term(page, "COVID-19").locator(".explained-term")).to_have_text(["covid", "19"])
    assert_search_matches_explain(page, monitor.selector, QUERIES[:4])


def test_report_names_settings_that_explain_needs(page, tmp_path, capsys):
    file, report = tmp_path / "tickets.jsonl", tmp_path / "report.html"
    records = [
        {"text": f"{word} {i}", "label": word} for i in range(200) for word in ("late", "lost")
    ]
    file.write_text("\n".join(map(json.dumps, records)))
    assert run_cli("drift", file, "--html", report, "--half-life", "50docs") == 0
    capsys.readouterr()
    flags = ["--half-life", "50docs", "--min-df", "distinct"]
    assert run_cli("explain", file, "late", *flags, "--format", "json") == 0
    explanation = json.loads(capsys.readouterr().out)
    page.goto(f"{report.as_uri()}#search=late")
    expect(page.locator("dialog .statistics dd")).to_contain_text(
        [f"{explanation['rank']} of {explanation['eligible']}", f"{round(explanation['df'], 1):g}"]
    )
    expect(page.get_by_role("dialog")).to_contain_text("half_life=50docs and min_df=distinct")
