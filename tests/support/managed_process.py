"""A streamsel process under a supervisor, and the faults that it can be given."""

import contextlib
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time

from streamsel.serialization.snapshots import list_snapshots
from tests.support.faulty_decoder import POISON_STATUS
from tests.support.harness import ROOT, spawn_process

# Short enough that a freeze of a few seconds is an outage, and costs a member its partitions.
SHORT_TIMEOUT_FLAGS = [
    *("--publish-every", "0.5"),
    *("--kafka", "session_timeout_ms=3000", "--kafka", "heartbeat_interval_ms=500"),
    *("--kafka", "request_timeout_ms=3000"),
]
FREEZE_SECONDS = 4.5
TIMEOUT_SECONDS = 180


class ManagedProcess:
    """A command that is started again after each kill."""

    def __init__(self, log, state_dir, *arguments):
        self.log, self.state_dir = log, state_dir
        # `predict` publishes after every batch.
        flags = SHORT_TIMEOUT_FLAGS[2:] if arguments[0] == "predict" else SHORT_TIMEOUT_FLAGS
        self.arguments = [*arguments, *flags]
        if state_dir:
            self.arguments += ["--state-dir", state_dir, "--http", "0"]
        self.start()

    def start(self):
        self.log.touch()
        self._has_filled_disk = False
        self._log_offset = self.log.stat().st_size
        self.process = spawn_process(self.log, *self.arguments)

    def read_log(self):
        return self.log.read_bytes()[self._log_offset :].decode(errors="replace")

    def check_started(self):
        """Return whether its start-up has finished. It may exit only for a documented reason."""
        status, text = self.process.poll(), self.read_log()
        # A full disk stops a service that joins, and may also keep its message from the log.
        is_disk_error = self._has_filled_disk and "--label-topic" in self.arguments
        is_expected = is_disk_error or "streamsel: error: cannot reach Kafka" in text
        if status == POISON_STATUS or (status == 1 and is_expected):
            self.start()
            return False
        if status is not None:
            raise RuntimeError(f"{self.log.name} exited with {status}:\n{text[-2000:]}")
        return bool(re.search("streamsel: (reading|counting|predicting)|as a standby", text))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def inject_fault(self, fault):
        match fault:
            case "freeze":
                self.process.send_signal(signal.SIGSTOP)
                time.sleep(FREEZE_SECONDS)
                self.process.send_signal(signal.SIGCONT)
            case "full disk":
                self._fill_disk()
            case "idle connections":
                self._open_idle_connections()
            case _:
                self.process.terminate() if fault == "stop" else self.process.kill()
                self.process.wait(TIMEOUT_SECONDS)
                self._change_state_dir(fault)
                self.start()

    def _fill_disk(self):
        unlimited, self._has_filled_disk = resource.RLIM_INFINITY, True
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (4096, unlimited))
            time.sleep(1.5)
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))

    def _open_idle_connections(self):
        port = int(re.search(r"serving on http://127.0.0.1:(\d+)", self.read_log())[1])
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for _ in range(300):
                stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=3))
            time.sleep(1)

    def _change_state_dir(self, fault):
        snapshots = list_snapshots(self.state_dir) if self.state_dir else []
        if fault == "lost volume":
            shutil.rmtree(self.state_dir)
        elif fault == "damaged snapshot" and len(snapshots) > 1:
            snapshots[0].write_bytes(snapshots[0].read_bytes()[:-100])
        elif fault == "mistaken restore" and len(snapshots) > 1:
            # It may be refused, as retention has deleted what it would replay.
            if self._run_restore("--snapshot", snapshots[-1].name) == 0:
                assert self._run_restore("--undo", "--no-check") == 0
            assert self._run_restore("--skip-time", "2001-01-01T00:00Z..2001-01-02T00:00Z") == 1

    def _run_restore(self, *flags):
        command = [sys.executable, "-m", "streamsel", "restore", self.state_dir, *flags]
        return subprocess.run(command, cwd=ROOT, capture_output=True, check=False).returncode
