"""The docs' links and examples. Those with a prompt run as doctests instead."""

import csv
import json
import re
import shlex
import subprocess
import sys

import pytest

from scripts import api
from streamsel import Follower, Selector
from tests.support.harness import ROOT, generate_documents

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
FILE_COMMANDS = ("rank", "explain", "evaluate", "drift", "diff")


def find_code_blocks(language):
    pattern = re.compile(rf"^```{language}\n(?!>>>)(.*?)^```", re.MULTILINE | re.DOTALL)
    return [code for page in sorted(PAGES) for code in pattern.findall(page.read_text("utf-8"))]


def needs_service(code):
    return "localhost" in code


@pytest.fixture
def mails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "mails.csv").open("w", newline="") as file:
        rows = [("free", each["text"], each["label"]) for each in generate_documents(300)]
        csv.writer(file).writerows([("subject", "body", "label"), *rows])
    with (tmp_path / "news.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *(row[1:] for row in rows)])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_api_reference_is_current():
    assert api.PAGE.read_text("utf-8") == api.render_page(), "run python scripts/api.py"


@pytest.mark.usefixtures("mails")
@pytest.mark.parametrize(
    "code", [c for c in find_code_blocks("python") if not needs_service(c)], ids=lambda _: ""
)
def test_python_examples_output_matches_comments(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


@pytest.mark.kafka
def test_python_examples_on_kafka(stream, monkeypatch, caplog):
    monkeypatch.chdir(stream.directory)
    stream.send_documents(generate_documents(100))
    examples = [
        code.replace("localhost:9092", stream.address).replace('"docs', f'"{stream.topic}')
        for code in find_code_blocks("python")
        if needs_service(code)
    ]
    (service_example,) = [code for code in examples if "Service(" in code]
    exec(service_example.replace("    ...", "    wait(100)"), {"wait": stream.wait_for_documents})
    with stream.create_service(Selector.load("state"), http="0") as service:
        for code in set(examples) - {service_example}:
            exec(code.replace("http://localhost:8080", service.url), {"Follower": Follower})
    assert "passing all terms" not in caplog.text


@pytest.mark.usefixtures("mails")
def test_commands_on_files():
    lines = "\n".join(find_code_blocks("sh")).replace("\\\n", "").splitlines()
    calls = [shlex.split(line, comments=True) for line in lines if line.startswith("streamsel ")]
    calls = [call for call in calls if call[1] in FILE_COMMANDS]
    assert {call[1] for call in calls} == set(FILE_COMMANDS)
    for call in calls:
        result = subprocess.run([sys.executable, "-m", *call], capture_output=True, text=True)
        assert (result.returncode, bool(result.stdout)) == (0, True), result.stderr


@pytest.mark.kafka
@pytest.mark.usefixtures("mails")
def test_readme_kafka_example(stream, monkeypatch):
    (code,) = re.findall(r"```sh\n(export STREAMSEL.*?)```", (ROOT / "README.md").read_text(), re.S)
    export, *lines = code.replace("localhost:9092", stream.address).splitlines()
    monkeypatch.setenv(*export.removeprefix("export ").split("="))
    replacements = {"docs": stream.topic, "labels": f"{stream.topic}.labels", "8080": "0"}
    for line in lines:
        arguments = [replacements.get(word, word) for word in shlex.split(line.rstrip("&"))]
        process = stream.enter_context(subprocess.Popen([sys.executable, "-m", *arguments]))
        stream.callback(process.kill)
        assert line.endswith("&") or process.wait(120) == 0

    expected = [json.loads(record.value)["label"] for record in stream.read_records(".labels")]
    predicted = [prediction["label"] for prediction in stream.read_events(".predictions")]
    assert sum(a == b for a, b in zip(predicted, expected, strict=True)) > 0.9 * len(expected) > 0
