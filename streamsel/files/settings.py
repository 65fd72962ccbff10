"""Settings of the file reader."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from streamsel.errors import SettingError
from streamsel.formats.settings import Fields
from streamsel.settings import declare_setting

type InputFormat = Literal[
    "jsonl", "json", "csv", "tsv", "fasttext", "parquet", "xlsx", "arff", "vw", "label-first"
]


@dataclasses.dataclass(frozen=True)
class FileSettings(Fields):
    """How to read a file. A setting left as ``None`` is inferred from the first rows."""

    input_format: InputFormat | None = declare_setting(
        None, "The file's format; by default, it is detected from the content."
    )
    encoding: str | None = declare_setting(
        None, "The file's encoding, such as cp1252, utf-16 or gb18030."
    )
    header: bool | None = declare_setting(
        None, "Whether a table's first row names its columns. Column numbers start at 1."
    )
    skip_bad: bool = declare_setting(
        False, "Log and skip invalid rows, instead of stopping at the first."
    )

    quote_char: str | None = declare_setting(
        None, "The character that quotes a table's cells, if not the double quote; '' for none."
    )
    sheet: str | None = declare_setting(None, "The name of the workbook's sheet to read.")
    records_field: Sequence[str] | None = declare_setting(
        None, "The field of a JSON object that holds the list of documents."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.quote_char or "") > 1 or (self.quote_char or '"') in ",;| \t\r\n":
            raise SettingError("quote_char", "one character that is no delimiter", self.quote_char)
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise SettingError("encoding", "a name such as utf-8", self.encoding) from None
