"""Read a sheet of an Excel or OpenDocument workbook as a table."""

from typing import IO, Any

from streamsel.files.parsers import ParsedFile
from streamsel.files.roles import find_roles, format_flag
from streamsel.files.settings import FileSettings
from streamsel.files.tables import read_table
from streamsel.formats.errors import FileFormatError


def read_workbook(file: IO[bytes], settings: FileSettings) -> ParsedFile:
    """Read ``settings.sheet``, or else the only visible one with data or with a known header."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise FileFormatError(
            "workbooks require the excel extra: pip install 'streamsel[excel]'"
        ) from None

    file.seek(0)
    try:
        workbook = calamine.load_workbook(file)
        worksheets = {
            metadata.name: worksheet
            for metadata in workbook.sheets_metadata
            if metadata.typ == calamine.SheetTypeEnum.WorkSheet
            and (settings.sheet or metadata.visible == calamine.SheetVisibleEnum.Visible)
            and (
                worksheet := workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            ).height
        }
    except calamine.CalamineError as error:
        raise FileFormatError(f"the workbook cannot be read ({error})") from None
    names = [name for name in worksheets if (settings.sheet or name).casefold() == name.casefold()]
    if len(names) > 1:
        names = [name for name in names if _has_header(worksheets[name])] or names
    if not worksheets:
        raise FileFormatError("it holds no documents")
    if len(names) != 1:
        problem = f"no sheet {settings.sheet!r}" if settings.sheet else "several sheets"
        flags = " or ".join(format_flag("sheet", name) for name in worksheets)
        raise FileFormatError(f"the workbook has {problem}; add {flags}")
    rows = enumerate((list(map(_format_cell, row)) for row in worksheets[names[0]].iter_rows()), 1)
    parsed_file = read_table((row for row in rows if "".join(row[1]).strip()), " ", settings)
    parsed_file.unit = "row"
    return parsed_file


def _has_header(worksheet: Any) -> bool:
    rows = worksheet.to_python(nrows=20)
    return any(find_roles(list(map(str, row))) >= {"text", "label"} for row in rows)


def _format_cell(value: object) -> str:
    # A workbook stores every number as a float.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
