import base64
import copy
import http.server
import json
import pickle
import threading

import pytest

from streamsel import Classifier, Follower, Selector
from tests.support import format1
from tests.support.harness import wait_until

SECRET = "made-up-secret"


class TokenProvider:
    token = None

    def __init__(self):
        self.token = SECRET


def encode_vocabulary(word):
    selector = Selector()
    selector.learn_many([word, "other"] * 2, ["yes", "no"] * 2)
    return selector.rank().to_json()


class VocabularyHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        expected = "Basic " + base64.b64encode(f"jo:{SECRET}".encode()).decode()
        is_authorized = self.headers["Authorization"] == expected or SECRET in self.path
        status, body = (200, self.server.vocabulary) if is_authorized else (401, b"")
        if "score=" in self.path:
            status, body = 404, b'{"error": "no such score", "scores": ["chi2"]}'
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), VocabularyHandler) as server:
        server.vocabulary, server.address = (
            encode_vocabulary("one"),
            f"127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def assert_no_secret(follower):
    assert SECRET.encode() not in pickle.dumps(Classifier(follower))
    assert SECRET not in json.dumps(follower.to_state()) + repr(Classifier(follower))
    assert SECRET not in repr(follower) + follower._repr_html_()


@pytest.mark.parametrize("template", ["http://jo:{1}@{0}", "http://{0}/v.json?signature={1}"])
def test_url_credentials(server, template, caplog):
    url = template.format(server.address, SECRET)
    with Follower(url=url) as follower:
        assert_no_secret(follower)
        duplicate, restored = copy.deepcopy(follower), pickle.loads(pickle.dumps(follower))
    with duplicate, restored:
        assert "one" in restored.vocabulary
        assert "['url']; pass them to set_credentials" in caplog.text
        server.vocabulary = encode_vocabulary("two")
        restored.set_credentials(url=url)
        wait_until(lambda: "two" in restored.vocabulary and "two" in duplicate.vocabulary)
    assert SECRET not in caplog.text


@pytest.mark.parametrize(
    "template", ["ftp://jo:{1}@{0}", "http://jo:{1}/x@{0}", "http://{0}/a b?token={1}"]
)
def test_invalid_url_error_omits_secret(server, template, caplog):
    with pytest.raises(ValueError, match="url") as caught:
        Follower(url=template.format(server.address, SECRET))
    assert SECRET not in str(caught.value) + caplog.text


def test_url_unpublished_score(server, monkeypatch):
    monkeypatch.setattr("streamsel.estimators.follower._PUBLICATION_TIMEOUT_SECONDS", 0)
    with pytest.raises(ValueError, match=r"score='ig' is not published.*\['chi2'\]"):
        Follower(url=f"http://{server.address}", score="ig")


@pytest.mark.parametrize(
    "options",
    [
        {"sasl_plain_password": SECRET},
        {"ssl.password": SECRET},
        {"proxy_url": f"socks5://jo:{SECRET}@localhost"},
        {"sasl_oauth_token_provider": TokenProvider()},
    ],
    ids=lambda options: next(iter(options)),
)
def test_kafka_secrets_omitted(tmp_path, options):
    with Follower(path=tmp_path, kafka={"client_id": "example", **options}) as follower:
        assert_no_secret(follower)
        assert follower.clone().kafka.keys() == follower.kafka.keys()
        restored = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(follower))))
    assert restored.kafka == {"client_id": "example"}
    assert len(restored.to_state()["omitted_secrets"]) == 1


@pytest.mark.parametrize("method", ["environment", "from_state", "set_credentials"])
def test_kafka_password_supplied(tmp_path, monkeypatch, method):
    path, options = tmp_path / "chi2.json", {"sasl_plain_password": SECRET}
    with Follower(path=path, kafka=options) as follower:
        state = follower.to_state()
    if method == "environment":
        monkeypatch.setenv("STREAMSEL_KAFKA_SASL_PLAIN_PASSWORD", SECRET)
    path.write_bytes(encode_vocabulary("one"))
    with Follower.from_state(state, kafka=options if method == "from_state" else None) as restored:
        if method == "set_credentials":
            restored.set_credentials(kafka=options)
        assert restored.kafka == options
        wait_until(lambda: restored.vocabulary)
        assert_no_secret(restored)


def test_format1_password_kept_in_memory_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with format1.load_fixture("follower_kafka_options.pickle.gz", tmp_path) as follower:
        assert follower.kafka["sasl_plain_password"] == "made-up-password"
        assert b"made-up-password" not in pickle.dumps(follower)
