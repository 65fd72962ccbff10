"""The table of permissions in docs/deployment.md, on a broker with an authorizer."""

import contextlib
import re

import pytest
from kafka import admin as acl

from streamsel import Worker
from streamsel.kafka.errors import MissingPermissionError
from tests.support.harness import ROOT, count_reference, generate_documents

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(100)
RESOURCES = {
    "The topics of documents": ("TOPIC", "{}", "LITERAL"),
    "Topics prefixed `NAME.`": ("TOPIC", "{}.", "PREFIXED"),
    "Groups prefixed `NAME.`": ("GROUP", "{}.", "PREFIXED"),
    "The cluster": ("CLUSTER", "kafka-cluster", "LITERAL"),
}
SECTION = (ROOT / "docs/deployment.md").read_text().split("## Permissions")[1].split("\n## ")[0]
GRANTS = re.findall(r"^\| (.+?) \| `(\w+)` \|", SECTION, re.MULTILINE)


@contextlib.contextmanager
def grant_permissions(stream, grants):
    def create_acl(resource, operation):
        kind, name, pattern_type = RESOURCES[resource]
        pattern = acl.ResourcePattern(
            acl.ResourceType[kind],
            name.format(stream.topic),
            acl.ACLResourcePatternType[pattern_type],
        )
        code = acl.ACLOperation[re.sub(r"\B([A-Z])", r"_\1", operation).upper()]
        return acl.ACL("User:restricted", "*", code, acl.ACLPermissionType.ALLOW, pattern)

    rules = [create_acl(*grant) for grant in grants]
    with stream.cluster.open_admin() as admin:
        assert not admin.create_acls(rules)["failed"]
        try:
            yield
        finally:
            admin.delete_acls(
                [
                    acl.ACLFilter(
                        r.principal, r.host, r.operation, r.permission_type, r.resource_pattern
                    )
                    for r in rules
                ]
            )


@pytest.fixture
def restricted(real_broker, stream):
    """The settings of the user who has only what is granted."""
    stream.send_documents([*DOCUMENTS, "not an object"])
    # As a consumer would auto-create it, which the service has to correct.
    stream.create_topic(suffix=".vocabulary")
    options = real_broker.secure_options | {"sasl_plain_username": "restricted"}
    return {"bootstrap_servers": real_broker.secure_address, "kafka": options}


def test_documented_grants_suffice(stream, restricted, caplog):
    with grant_permissions(stream, GRANTS), Worker(**stream.settings | restricted):
        stream.consume(from_counts=True, **restricted)
        stream.consume(state_dir=stream.directory / "recovered", **restricted)
    assert len(GRANTS) == 8
    assert "recovered 100 documents" in caplog.text
    assert "grant" not in caplog.text.replace(stream.directory.name, "")
    assert stream.get_published_counts() == count_reference(DOCUMENTS)


@pytest.mark.parametrize(("resource", "operation"), GRANTS)
def test_missing_grant_is_named(stream, restricted, caplog, resource, operation):
    message = ""
    with grant_permissions(stream, [grant for grant in GRANTS if grant != (resource, operation)]):
        try:
            for _ in range(2):  # The service's own topics are first read on a restart.
                stream.consume(**restricted)
        except MissingPermissionError as error:
            message = str(error)
    kind, name, _ = RESOURCES[resource]
    target = "the cluster" if kind == "CLUSTER" else f"{kind.lower()} '{name.format(stream.topic)}"
    assert re.search(rf"grant {operation}\b.* on {re.escape(target)}", message or caplog.text)
