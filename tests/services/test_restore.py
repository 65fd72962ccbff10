"""What `streamsel restore` refuses, and how it is undone."""

import json
import shutil
import time

import pytest

from tests.support.harness import count_reference, generate_documents
from tests.support.kafka_stream import run_cli

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(300)
# In epoch seconds: the times of the good, the bad and the later good records.
GOOD, BAD, LATER = (int(time.time()) - age for age in (3000, 2000, 1000))


def count_in_two_runs(stream, **settings):
    """The second run counts 100 bad records, and then 100 that are dated before those."""
    times = [GOOD] * 100 + [BAD] * 100 + [LATER] * 99 + [GOOD]
    records = [
        {"value": json.dumps(document).encode(), "timestamp_ms": seconds * 1000}
        for document, seconds in zip(DOCUMENTS, times, strict=True)
    ]
    for part in (records[:100], records[100:]):
        stream.send_raw(part)
        stream.consume(**settings)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_impossible_restores_and_dry_run_change_nothing(stream, capsys):
    count_in_two_runs(stream)
    before, bad_offsets = read_files(stream.state_dir), f"{stream.topic}:0:100-199"
    assert run_cli("restore", stream.state_dir, "--skip-offsets", bad_offsets, "--dry-run") == 0
    plan = capsys.readouterr().out
    assert "100 documents, in place of 300" in plan
    assert f"replay  {stream.topic}:0:100-299\nskip    {bad_offsets}" in plan

    stream.delete_records(150)
    for flags, message in (
        (["--skip-time", "2001-01-01T00:00Z..2001-02-01T00:00Z"], "no record on the topic"),
        (["--skip-time", "2001-01-01T00:00Z..2001-02-01T00:00Z", "--no-check"], "no record that"),
        (["--skip-time", "2201-01-01T00:00Z..2201-02-01T00:00Z"], "no record on the topic"),
        (["--skip-time", f"{BAD + 10}..{BAD + 20}"], "no record on the topic"),
        (["--skip-time", f"{BAD}..2201-01-01T00:00Z"], "would skip new records"),
        (["--skip-offsets", f"{stream.topic}:0:300-400"], "hold no record"),
        (["--skip-offsets", f"{stream.topic}:7:0-10"], "does not read partition 7"),
        (["--skip-offsets", bad_offsets], "needs offsets 100 to 149"),
        (["--skip-time", f"{BAD}..{BAD}"], "needs offsets 100 to 149"),
        (["--undo"], "no restore to undo"),
    ):
        assert run_cli("restore", stream.state_dir, *flags) == 1
        assert message in capsys.readouterr().err
    assert read_files(stream.state_dir) == before


def test_each_restore_can_be_undone(stream, capsys):
    def restore_and_count(*flags):
        assert run_cli("restore", stream.state_dir, *flags) == 0
        stream.consume()
        return stream.get_published_counts()

    count_in_two_runs(stream)
    without_bad = count_reference(DOCUMENTS[:100] + DOCUMENTS[200:])
    assert restore_and_count("--skip-time", f"{BAD}..{BAD}") == without_bad
    first_undo_point = (stream.state_dir / "undone/last").read_text()
    skip_to_end = ["--skip-offsets", f"{stream.topic}:0:250-999999"]
    assert restore_and_count(*skip_to_end) == count_reference(DOCUMENTS[:100] + DOCUMENTS[200:250])
    assert f"{stream.topic}:0:250-299" in capsys.readouterr().out
    stream.delete_records(300)
    assert restore_and_count("--undo") == without_bad
    assert restore_and_count("--snapshot", first_undo_point) == count_reference(DOCUMENTS)


def test_standby_that_starts_first_keeps_the_restore(stream, capsys, monkeypatch):
    count_in_two_runs(stream, checkpoint_secret="correct horse")
    standby_directory = shutil.copytree(stream.state_dir, stream.directory / "standby")
    before, command = read_files(stream.state_dir), ["restore", stream.state_dir]
    assert run_cli(*command, "--skip-time", f"{BAD}..{BAD}") == 1
    assert "set STREAMSEL_CHECKPOINT_SECRET" in capsys.readouterr().err
    assert read_files(stream.state_dir) == before
    monkeypatch.setenv("STREAMSEL_CHECKPOINT_SECRET", "correct horse")
    assert run_cli(*command, "--skip-time", f"{BAD}..{BAD}") == 0
    assert b'"encrypted":true' in stream.read_records(".checkpoint")[-1].value
    stream.consume(state_dir=standby_directory, checkpoint_secret="correct horse")
    assert stream.get_published_counts() == count_reference(DOCUMENTS[:100] + DOCUMENTS[200:])
