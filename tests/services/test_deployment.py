"""The Compose file's commands and the example consumers, run without Docker."""

import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import pytest
import yaml

from scripts.broker import find_free_ports
from tests.support.harness import ROOT, generate_documents, wait_until
from tests.support.kafka_stream import http_get

DOCKER = ROOT / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs the Compose tool")
def test_compose_file_is_valid():
    check = ["docker-compose", "-f", DOCKER / "compose.yaml", "--profile", "grafana", "config"]
    assert (
        "apache/kafka:4" in subprocess.run(check, check=True, capture_output=True, text=True).stdout
    )


def test_warm_up_covers_every_kernel_of_a_read_only_install():
    # Numba loads a kernel on its first call, so one that the warm-up misses has no signature.
    program = """
import gc, importlib, pkgutil, runpy, sys, tempfile, numba, streamsel

def raise_read_only(*arguments, dir=None, create=tempfile.TemporaryFile, **options):
    if dir is not None:
        raise PermissionError(dir)
    return create(*arguments, **options)

def list_signatures():
    return {(each.__qualname__, signature) for each in kernels for signature in each.signatures}

tempfile.TemporaryFile = raise_read_only  # How Numba checks that a directory is writable.
for module in pkgutil.walk_packages(streamsel.__path__, "streamsel."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
runpy.run_path(sys.argv[1])
kernels = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
kernels = [each for each in kernels if each.__module__.startswith("streamsel.")]
warmed_up = list_signatures()
streamsel.Classifier().learn_many(["a b", "b é"] * 50, [0, 1] * 50)
print("many kernels:", len(kernels) > 10)
print("writable:", [each.__name__ for each in kernels if each.stats.cache_path])
print("missed:", [each.__name__ for each in kernels if not each.signatures])
print("compiled:", [each.__name__ for each in kernels if each.stats.cache_misses])
print("new signatures:", [name for name, _ in list_signatures() - warmed_up])
"""
    script, environment = DOCKER / "compile_kernels.py", os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, script], check=True, env=environment)
    output = subprocess.check_output(
        [sys.executable, "-c", program, script], text=True, env=environment
    )
    assert output.splitlines() == [
        "many kernels: True",
        *(f"{name}: []" for name in ("writable", "missed", "compiled", "new signatures")),
    ]


@pytest.mark.kafka
def test_compose_services_end_to_end(stream, monkeypatch):
    programs = stream.directory / "bin"
    programs.mkdir()
    for name, arguments in (("python", ""), ("streamsel", "-m streamsel")):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    address = f"127.0.0.1:{find_free_ports(1)[0]}"
    for name, value in {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": ROOT,
        "STREAMSEL_BOOTSTRAP_SERVERS": stream.address,
        "STREAMSEL_TOPIC": stream.topic,
        "STREAMSEL_STATE_DIR": stream.state_dir,
        "STREAMSEL_HTTP": address,
    }.items():
        monkeypatch.setenv(name, str(value))

    def start_service(service):
        # The command as Compose expands it, at a higher rate.
        command = [
            part.replace("$$", "$").replace("--rate 200", "--rate 20000")
            for part in SERVICES[service]["command"]
        ]
        with (stream.directory / "log").open("a") as log:
            process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, process_group=0)
        stream.callback(process.wait)
        stream.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process

    assert start_service("producer").wait(60) == 0
    start_service("selector")
    wait_until(lambda: stream.read_vocabulary_file(), 120)
    with monkeypatch.context() as patch:  # In Compose, each container has its own port 8080.
        patch.setenv("STREAMSEL_HTTP", "0")
        start_service("predictor")
    start_service("router")
    start_service("alerter")
    wait_until(lambda: re.search("^drift at document", stream.log, re.MULTILINE), 120)
    routed = wait_until(lambda: re.findall(r"routed (.*)", stream.log), 120)
    assert all(label in routed[0] for label in ("business", "science", "sport"))
    subprocess.run(["python", "docker/healthcheck.py"], cwd=ROOT, check=True)

    served = set(
        re.findall(r"^streamsel_\w+", http_get(f"http://{address}/metrics")[2], re.MULTILINE)
    )
    for file in ("prometheus/alerts.yml", "grafana/dashboards/streamsel.json"):
        used = set(re.findall(r"streamsel_\w+", (DOCKER / file).read_text()))
        assert len(used) > 5
        assert used - served <= {"streamsel_recounted_total"}


@pytest.mark.kafka
def test_example_service_and_alerter_webhook(stream, monkeypatch):
    posts = []

    class WebhookHandler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    hook = stream.enter_context(http.server.HTTPServer(("127.0.0.1", 0), WebhookHandler))
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    stream.callback(hook.shutdown)
    monkeypatch.setenv("ALERT_WEBHOOK", f"http://127.0.0.1:{hook.server_port}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    stream.send_documents(generate_documents(1000))
    arguments = (stream.address, stream.topic)
    service = stream.spawn_process(
        *arguments, stream.state_dir, program=["consumers/selector_service.py"]
    )
    stream.wait_for_documents(1000)
    stream.spawn_process(*arguments, program=["consumers/drift_alerter.py"])
    stream.spawn_process(*arguments, program=["consumers/classifier.py"])
    accuracies = wait_until(lambda: re.findall(r"accuracy (\S+),", stream.log), 60)
    assert float(accuracies[0]) > 0.9
    stream.send_documents(
        [{**d, "text": f"{d['text']} outage"} for d in generate_documents(300, seed=1)]
    )
    assert wait_until(lambda: posts)[0]["terms"][0] == "outage"
    stream.wait_for_documents(1300)
    service.terminate()
    assert service.wait(30) == 0
    assert stream.read_vocabulary_file().documents == 1300
