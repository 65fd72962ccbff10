"""Users' kafka-python options: validated, converted, and with secrets hidden from logs."""

import difflib
import json
from collections.abc import Mapping
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from streamsel.errors import SettingError

_DEFAULTS = {
    **KafkaAdminClient.DEFAULT_CONFIG,
    **KafkaProducer.DEFAULT_CONFIG,
    **KafkaConsumer.DEFAULT_CONFIG,
}
# Exactly-once counting depends on these options.
_RESERVED = {
    "auto_offset_reset",
    "bootstrap_servers",
    "enable_auto_commit",
    "group_id",
    "kafka_client",
    "key_deserializer",
    "key_serializer",
    "transactional_id",
    "value_deserializer",
    "value_serializer",
}
_SECRETS = {"proxy_url", "sasl_plain_password", "socks5_proxy", "ssl_password"}
_NON_STRING_OPTIONS = {"acks", "api_version", "receive_buffer_bytes", "send_buffer_bytes"}


class _Secret(str):
    """A string whose repr is masked, as kafka-python logs the repr of its configuration."""

    def __repr__(self) -> str:
        return "'***'"


def parse_client_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return options as kafka-python takes them, converting strings.

    >>> options = {"linger.ms": "5", "ssl_check_hostname": "false", "sasl_plain_password": "1234"}
    >>> parse_client_options(options)
    {'linger_ms': 5, 'ssl_check_hostname': False, 'sasl_plain_password': '***'}
    """
    parsed = {}
    for key, value in options.items():
        name = key.replace(".", "_").replace("-", "_")
        if name in _RESERVED:
            raise SettingError("a Kafka option", "one that streamsel does not set itself", key)
        if name not in _DEFAULTS:
            matches = difflib.get_close_matches(name, _DEFAULTS, n=1)
            hint = f", such as {matches[0]}" if matches else ""
            raise SettingError("a Kafka option", f"one of kafka-python's{hint}", key)
        parsed[name] = _convert_value(name, value)
    return parsed


def _convert_value(name: str, value: Any) -> Any:
    if name in _SECRETS and value is not None:
        return _Secret(value)
    is_text = name not in _NON_STRING_OPTIONS and isinstance(_DEFAULTS[name], str | None)
    if isinstance(value, str) and not is_text and value != "all":
        try:
            value = json.loads(value.lower())
        except ValueError:
            raise SettingError(name, "a number, true, false or a JSON list", value) from None
    return tuple(value) if name == "api_version" and value else value
