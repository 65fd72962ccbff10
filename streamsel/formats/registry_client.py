"""A Schema Registry client that classifies its failures as retriable, fatal or a record's fault."""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId

from streamsel.errors import RetriableError
from streamsel.formats.errors import InvalidRecordError, RegistryError, iter_causes
from streamsel.formats.json_records import flatten_record
from streamsel.formats.settings import RecordSettings

# The caller retries, and reports the outage meanwhile. The client's default is no timeout.
_DEFAULT_OPTIONS = {"timeout": 10, "max.retries": 0}
_NUMERIC_OPTION_SUFFIXES = ("timeout", "capacity", "retries", ".ms", ".sec")


class RegistryClient(SchemaRegistryClient):
    """A client that raises `RetriableError` or `RegistryError`, also from within deserializers."""

    def __init__(self, settings: RecordSettings) -> None:
        self._description = f"the Schema Registry at {settings.schema_registry}"
        try:
            super().__init__(_build_client_options(settings))
        except (ValueError, TypeError, OSError) as error:
            raise RegistryError(f"invalid --registry-option: {error}") from None

    def fetch_schema(self, schema_id: SchemaId, schema_format: str | None = None) -> Schema:
        if schema_id.guid:
            return self.get_schema_by_guid(str(schema_id.guid), schema_format)
        return self.get_schema(schema_id.id, None, schema_format)

    def get_schema(self, schema_id: Any, *arguments: Any) -> Schema:
        with self._classify_errors(schema_id):
            return super().get_schema(schema_id, *arguments)

    def get_schema_by_guid(self, guid: str, *arguments: Any) -> Schema:
        with self._classify_errors(guid):
            return super().get_schema_by_guid(guid, *arguments)

    def get_version(self, *arguments: Any) -> Any:
        with self._classify_errors():
            return super().get_version(*arguments)

    @contextlib.contextmanager
    def _classify_errors(self, schema_id: object = None) -> Iterator[None]:
        # Responses and exception messages are not quoted, because they may echo credentials.
        try:
            yield
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status == 404 and schema_id is not None:
                self._require_subjects(is_registry=error.error_code == 40403)
                message = f"the Schema Registry has no schema {schema_id}"
                raise InvalidRecordError("unknown_schema", message) from None
            message = f"{self._description} returned HTTP {status}"
            if status in (408, 429) or status >= 500:
                raise RetriableError(message) from None
            if status in (401, 403):
                hint = "the credentials (--registry-option) and their permission to read schemas"
            else:
                hint = "the URL, and that referenced schemas exist"
            raise RegistryError(f"{message}; check {hint}") from None
        except Exception as error:
            *_, cause = (
                item for item in iter_causes(error) if item is error or isinstance(item, OSError)
            )
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise RegistryError(
                    f"the certificate of {self._description} is not trusted "
                    f"({cause.verify_message}); set --registry-option ssl.ca.location=FILE"
                ) from None
            reason = getattr(cause, "strerror", None) or type(error).__name__
            raise RetriableError(f"a request to {self._description} failed ({reason})") from None

    def _require_subjects(self, is_registry: bool) -> None:
        """Raise if an unknown id may be the fault of the registry or URL, not of the record."""
        try:
            with self._classify_errors():
                subjects = self.get_subjects(limit=1)
        except RegistryError:
            if is_registry:  # Listing subjects needs a permission that reading schemas does not.
                return
            raise
        if not subjects:
            raise RetriableError(f"{self._description} has no schemas; check the URL")


def _build_client_options(settings: RecordSettings) -> dict[str, Any]:
    options: dict[str, Any] = {**_DEFAULT_OPTIONS, "url": settings.schema_registry}
    # Keys have underscores in environment variables, and are nested tables in TOML.
    for key, value in flatten_record(dict(settings.registry_option or {})).items():
        name = key.replace("_", ".").replace("-", ".")
        if isinstance(value, str) and name.endswith(_NUMERIC_OPTION_SUFFIXES):
            value = float(value)
        options[name] = value
    return options
