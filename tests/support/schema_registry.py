"""A Schema Registry on loopback, with the endpoints that confluent-kafka's serializers use."""

import datetime
import ipaddress
import json
import re
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificate(directory):
    """Write a self-signed certificate for 127.0.0.1 and its key; return their paths."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=registry"), datetime.timedelta(days=1)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (directory / "certificate.pem").write_bytes(certificate.public_bytes(pem))
    (directory / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(directory / "certificate.pem"), str(directory / "key.pem")


def create_server_context(certificate, key):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    return context


class FakeRegistry(ThreadingHTTPServer):
    """Set ``failure_status`` to fail every request, or ``authorization`` to require a header."""

    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), RegistryHandler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls_context else ''}://127.0.0.1:{self.server_port}"
        self.schemas = []
        self.failure_status = None
        self.authorization = None
        self.request_count = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register_schema(self, subject, body):
        versions = [schema for schema in self.schemas if schema["subject"] == subject]
        for schema in versions:
            if schema["schema"] == body["schema"]:
                return schema
        schema_id = len(self.schemas) + 1
        identifiers = {"id": schema_id, "guid": str(uuid.UUID(int=schema_id))}
        self.schemas.append(body | identifiers | {"subject": subject, "version": len(versions) + 1})
        return self.schemas[-1]

    def find_schema(self, path):
        for schema in self.schemas:
            if path in (
                f"/schemas/ids/{schema['id']}",
                f"/schemas/guids/{schema['guid']}",
                f"/subjects/{schema['subject']}/versions/{schema['version']}",
            ):
                return schema
        return None


class RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, response = self.build_response(body)
        data = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def build_response(self, body):
        registry, url = self.server, urlsplit(self.path)
        path, authorization = unquote(url.path), self.headers.get("Authorization")
        if registry.failure_status:
            return registry.failure_status, {"error_code": registry.failure_status, "message": ""}
        if registry.authorization not in (None, authorization):
            return 401, {"error_code": 401, "message": f"rejected {authorization}"}
        if body and (match := re.fullmatch(r"/subjects/(.+?)(/versions)?", path)):
            return 200, registry.register_schema(match[1], json.loads(body))
        if path == "/subjects":
            return 200, [schema["subject"] for schema in registry.schemas]
        if not (schema := registry.find_schema(path)):
            error_code = 40403 if path.startswith("/schemas/") else 404
            return 404, {"error_code": error_code, "message": "not found"}
        is_serialized = parse_qs(url.query).get("format") == ["serialized"]
        if schema.get("schemaType") == "PROTOBUF" and not is_serialized:
            return 200, schema | {"schema": 'syntax = "proto3";'}  # The default is source text.
        return 200, schema

    def log_message(self, *_):
        pass
