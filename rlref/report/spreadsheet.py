"""A small table as a spreadsheet saves it, in any country."""

import csv
import re
import unicodedata
from pathlib import Path

from rlref.errors import RlrefError, refuse_if
from rlref.files import read_text
from rlref.report.runs import show

MAX_FILE_BYTES = 1_000_000
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--", " '\N{RIGHT SINGLE QUOTATION MARK}")


def read_table(path: Path, columns: tuple[str, ...]) -> tuple[list[list[str]], str]:
    """Those columns' cells below the line that names them, and the delimiter of that line."""
    try:
        refuse_if(path.stat().st_size > MAX_FILE_BYTES, f"{path} is over the limit of 1 MB.")
        lines = read_text(path).splitlines(keepends=True)
        for delimiter in ",;\t|":
            cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = [[show(cell).strip() for cell in row] for row in cells]
            for place, row in enumerate(rows):
                header = [name.lower() for name in row]
                if all(header.count(name) == 1 for name in columns):
                    return _cells(path, header, rows[place + 1 :], columns), delimiter
    except OSError as error:
        raise RlrefError(f"Cannot read {path}: {error.strerror}.") from None
    except csv.Error:
        raise RlrefError(f"{path} is not CSV. Save it as that.") from None
    raise RlrefError(
        f"{path} must begin with the line {','.join(columns)}, as text; it begins with "
        f"{show(''.join(lines[:1])).strip()[:80] or 'no text'}."
    )


def _cells(
    path: Path, header: list[str], rows: list[list[str]], columns: tuple[str, ...]
) -> list[list[str]]:
    places, found = [header.index(name) for name in columns], []
    for row in rows:
        if not any(row) or row[0].startswith("#") or [name.lower() for name in row] == header:
            continue
        refuse_if(
            len(row) <= max(places) or any(row[len(header) :]),
            f"{path}, in the line {','.join(row)[:80]}: give a cell for each column, and numbers "
            "such as -1200.5.",
        )
        found.append([row[place] for place in places])
    return found


def read_numbers(path: Path, cells: list[str], delimiter: str) -> dict[str, float]:
    """The value of each cell. All of them together show whether a comma is the decimal mark."""
    by_point = {cell: _number(cell, ".", ",") for cell in cells}
    by_comma = {cell: _number(cell, ",", ".") for cell in cells}
    for cell in cells:
        refuse_if(
            by_point[cell] is None and by_comma[cell] is None,
            f"{path} has '{cell[:40]}' for a score. Give numbers such as -1200.5.",
        )
    readings = [each for each in (by_point, by_comma) if None not in each.values()]
    refuse_if(not readings, f"{path} mixes decimal points and commas. Write all as in -1200.5.")
    is_plain_csv = delimiter == "," and not any("," in cell for cell in cells)
    for cell in () if is_plain_csv else cells:
        first, last = readings[0][cell], readings[-1][cell]
        refuse_if(
            first != last,
            f"{path} has {cell}, which may mean {first:g} or {last:g}. Write it with no mark for "
            "thousands, and with other than three decimals.",
        )
    return {cell: value for cell, value in readings[0].items() if value is not None}


def _number(cell: str, decimal: str, thousands: str) -> float | None:
    text = unicodedata.normalize("NFKC", cell).translate(_SIGNS)
    whole = rf"\d*|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+"
    if not re.fullmatch(rf"(?=.*\d)[-+]?({whole})(\{decimal}\d*)?((?<=\d)[eE][-+]?\d+)?", text):
        return None
    return float(text.replace(thousands, "").replace(decimal, "."))
