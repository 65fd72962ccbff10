"""Write minimal .xlsx workbooks, so that the tests need no spreadsheet writer."""

import io
import zipfile
from xml.sax.saxutils import escape

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def encode_workbook(rows_by_name):
    """Return a workbook with one worksheet of strings and numbers for each name."""
    file = io.BytesIO()
    entries, relationships = "", ""
    with zipfile.ZipFile(file, "w") as archive:
        for number, (name, rows) in enumerate(rows_by_name.items(), 1):
            entries += f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
            relationships += (
                f'<Relationship Id="r{number}" Type="{RELATIONSHIPS}/worksheet" '
                f'Target="worksheets/sheet{number}.xml"/>'
            )
            data = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            content = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/sheet{number}.xml", content)
        workbook = f'<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{entries}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", workbook)
        archive.writestr(
            "xl/_rels/workbook.xml.rels", f"<Relationships>{relationships}</Relationships>"
        )
        archive.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="r" Type="{RELATIONSHIPS}/officeDocument" '
            'Target="xl/workbook.xml"/></Relationships>',
        )
    return file.getvalue()


def format_cell(value):
    if isinstance(value, str):
        return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    return f"<c><v>{value}</v></c>"
