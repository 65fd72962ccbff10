import errno
import os
import stat
import sys

import pytest

from streamsel.serialization.atomic_write import write_atomically

fcntl = pytest.importorskip("fcntl")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_private_permissions(tmp_path):
    path = tmp_path / "snapshot"
    path.touch(0o644)
    write_atomically(path, b"new", private=True)
    assert (path.read_bytes(), get_mode(path)) == (b"new", 0o600)


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_replace_preserves_permissions(tmp_path, mode):
    path = tmp_path / "snapshot"
    path.touch()
    path.chmod(mode)
    write_atomically(path, b"new")
    assert get_mode(path) == mode


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "disk full"), KeyboardInterrupt()])
def test_failure_keeps_old_content(tmp_path, monkeypatch, error):
    def raise_error(_):
        raise error

    path = tmp_path / "snapshot"
    path.write_bytes(b"old")
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        write_atomically(path, b"new")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize("is_supported", [True, False])
def test_full_sync_on_macos(tmp_path, monkeypatch, is_supported):
    calls = []

    def record_fcntl(_, command):
        if not is_supported:
            raise OSError(errno.ENOTSUP, "not supported")
        calls.append(command)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "F_FULLFSYNC", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", record_fcntl)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    write_atomically(tmp_path / "snapshot", b"new")
    assert calls == ["F_FULLFSYNC" if is_supported else "fsync"] * 2  # The file and its directory.
