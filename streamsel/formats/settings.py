"""Settings that map a record's bytes and fields to the attributes of a document."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NoReturn
from urllib.parse import unquote

from streamsel.errors import SettingError
from streamsel.settings import declare_setting

TIME_FORMATS = ("day-first", "month-first", "seconds", "milliseconds", "excel")


def to_names(value: str | Sequence[str] | None) -> list[str]:
    """Return the non-empty strings of a setting that takes one string or several."""
    return [name for name in ([value] if isinstance(value, str) else value or ()) if name]


@dataclasses.dataclass(frozen=True)
class Fields:
    """The names of a record's fields, matched case-insensitively.

    ``a.b`` is the field ``b`` of the nested object ``a``, and ``a.0`` the first item of the list
    ``a``. ``None`` selects the standard name, and ``""`` disables the field.
    """

    #: Whether a file's field named ``id`` is read if ``id_field`` is ``None``.
    infers_id: ClassVar[bool] = False

    text_field: Sequence[str] | None = declare_setting(
        None,
        "The field with the text or tokens; several are joined. "
        "a.b is a nested field, and a.0 a list item.",
    )
    label_field: str | Sequence[str] | None = declare_setting(
        None, "The field with the label or labels; several are one 0/1 column per class."
    )
    time_field: str | None = declare_setting(None, "The field with the time; '' for none.")
    weight_field: str | None = declare_setting(None, "The field with the weight; '' for none.")
    previous_label_field: str | None = declare_setting(
        None, "The field with the label that a correction reverts."
    )
    label_separator: str | None = declare_setting(
        None, "Split labels, as in 'a;b', at this string."
    )
    time_format: str | None = declare_setting(
        None,
        f"The format of ambiguous times: {', '.join(TIME_FORMATS)}, or a pattern such as %d.%m.%y.",
    )
    _: dataclasses.KW_ONLY
    label_lists: Literal["classes", "indicators"] | None = declare_setting(
        None, "Whether a label such as [1, 0] lists classes, or has a 0 or 1 for each class."
    )
    unlabelled_value: Sequence[str] | None = declare_setting(
        None, "A label that means unlabelled, such as -1."
    )
    id_field: str | None = declare_setting(None, "The field with the document's id.")

    def __post_init__(self) -> None:
        if self.time_format not in (None, "", *TIME_FORMATS) and "%" not in str(self.time_format):
            expected = f"{', '.join(TIME_FORMATS)} or a pattern such as %d.%m.%y"
            raise SettingError("time_format", expected, self.time_format)
        if self.label_lists not in (None, "classes", "indicators"):
            raise SettingError("label_lists", "classes or indicators", self.label_lists)


class _RegistryOptions(dict[str, Any]):
    """Client options, whose values may be credentials and are never printed or pickled."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, "***"))

    def __reduce__(self) -> NoReturn:
        raise TypeError("registry_option may contain credentials, and cannot be pickled")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordSettings(Fields):
    """How to decode the values of Kafka records."""

    decoder: Callable[[bytes], Mapping[str, Any]] | None = declare_setting(
        None, "Your own function from a record's bytes to a dict."
    )
    schema_registry: str | None = declare_setting(
        None, "The URL of a Schema Registry, for Avro, Protobuf and JSON Schema records."
    )
    registry_option: Mapping[str, Any] | None = declare_setting(
        None, "An option of the Schema Registry client, such as ssl.ca.location=ca.pem."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        options = _RegistryOptions(self.registry_option or {})
        if self.schema_registry:
            # URLs appear in logs and messages, so their credentials are moved to the options.
            urls = []
            for url in re.split(r",\s*(?=https?://)", self.schema_registry.strip()):
                if not (match := re.fullmatch(r"(https?://)(?:(.*)@)?([^@]+)", url, re.DOTALL)):
                    expected = "a URL that starts with http:// or https://"
                    raise SettingError("schema_registry", expected, url.rpartition("@")[2])
                urls.append(match[1] + match[3])
                if match[2]:
                    options.setdefault("basic.auth.user.info", unquote(match[2]))
            object.__setattr__(self, "schema_registry", ",".join(urls))
            if self.decoder:
                raise SettingError("schema_registry", "unset if decoder is set", ",".join(urls))
        object.__setattr__(self, "registry_option", options or None)
