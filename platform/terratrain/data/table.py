"""Tables as people save them: any usual separator, a title above, numbers spelled their way."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from terratrain.data.paths import downloaded, files_of
from terratrain.errors import UserError
from terratrain.files import without_credentials

Spellings = Mapping[str, Sequence[str]]  # our name for a column -> its headings, the best first
Row = tuple[int, list[str]]  # the number that a spreadsheet shows, and the cells

_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 50  # rows
_MOST_BYTES = 100_000_000
_BLANKS = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "-", "--", "?", ".")
_WITH_UNITS = re.compile(r"(.+?) ?[(\[](.*)[)\]]")
_STARTS_AS_NUMBER = re.compile(r"[-+.(\N{MINUS SIGN}]?\d")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average):?", re.IGNORECASE)
_YEAR_LAST = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](\d{4}|\d{2})\b,?(.*)"
_COMPACT_DATES = {6: "%Y%m", 7: "%Y%j", 10: "%Y%m%d%H"}  # by their number of digits
_SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30")
_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "g": 9, "t": 12}
_NUMBER = (
    r"([+-]?(?:[1-9]\d{{0,2}}(?:[{group}\s'\u2019_]\d{{2,3}})*[{group}\s'\u2019_]\d{{3}}|\d*))"
    r"(?:[{mark}](\d*))?(?:e([+-]?\d{{1,3}}))?\s*([kmbgt]?)"
)
_BY_DECIMAL_MARK = {
    mark: re.compile(_NUMBER.format(mark=mark, group=group), re.IGNORECASE)
    for mark, group in (".,", ",.")
}


@dataclass
class Table:
    name: str
    cells: pd.DataFrame  # text, under our names, indexed by row number
    headings: dict[str, str]  # our name -> the file's
    header: list[str]  # all of the file's
    separator: str = ","
    units: dict[str, str] = field(default_factory=dict)  # from headings such as "rain (mm)"

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def text(self, column: str) -> pd.Series:
        """Empty for a column that is not there."""
        return without_blanks(self.cells.get(column, pd.Series("", self.cells.index)))

    def is_numeric(self, column: str) -> bool:
        """Whether most of its first cells are numbers. The others are then mistakes."""
        cells = self.text(column).loc[lambda text: text != ""][:200]
        count = sum(np.isfinite([_number(cell, mark) for mark in ".,"]).any() for cell in cells)
        return bool(count > len(cells) / 2)

    def numbers(self, columns: Sequence[str], gaps: bool = False) -> pd.DataFrame:
        """Columns of finite numbers, with NaN for blank cells if there may be `gaps`.

        Ask for all at once: one settles what 1,234 is in another.
        """
        cells = self.cells[list(columns)]
        if gaps:
            is_blank = pd.DataFrame({name: self.text(name) == "" for name in columns}, cells.index)
            return replace(self, cells=cells.mask(is_blank, "0")).numbers(columns).mask(is_blank)
        with suppress(ValueError):
            if np.isfinite(plain := cells.astype(float)).all(axis=None):
                return plain
        point, comma = (cells.map(_number, mark=mark).astype(float) for mark in ".,")
        best = comma if comma.count().sum() > point.count().sum() else point
        self.refuse(point.isna() & comma.isna(), "is not a number. Correct it or delete the row")
        self.refuse(best.isna(), "has another decimal mark than the rest. Use one throughout")
        if point.count().sum() != comma.count().sum() or self.separator == ",":
            return best
        has_comma = cells.map(lambda cell: "," in cell)
        if self.separator == ";" and not cells.map(lambda cell: "." in cell).any(axis=None):
            return comma  # semicolons are how spreadsheets make room for decimal commas
        self.refuse(has_comma, "could be thousands or a decimal. Write 1234 or 1.234")
        return point

    def times(self, column: str) -> pd.Series:
        """In UTC. Whether 5/6/19 has the day or the month first follows from the other rows."""
        cells = self.cells[column].astype(str)
        short = cells.str.extract(_YEAR_LAST).dropna()
        first, second = short[0].astype(int), short[2].astype(int)
        day_first = (first > 12).any() or (short[1] == ".").any()
        if not day_first and not (second > 12).any():
            problem = "could have the day or the month first. Write dates as 2019-05-12"
            self.refuse((first != second).to_frame(column), problem)
        day, month = (short[0], short[2]) if day_first else (short[2], short[0])
        year = short[3].map(lambda y: y if y[2:] else f"{19 if y > '68' else 20}{y}").astype(str)
        cells.update(year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + short[4])
        serial = cells[cells.str.fullmatch(r"\d{5}([.,]\d+)?")].str.replace(",", ".").astype(float)
        cells.update((_SPREADSHEET_EPOCH + pd.to_timedelta(serial, "D").dt.round("s")).astype(str))
        for digits, layout in _COMPACT_DATES.items():
            compact = cells[cells.str.fullmatch(rf"\d{{{digits}}}")]
            cells.update(
                pd.to_datetime(compact, format=layout, errors="coerce")
                .dt.strftime("%F %R")
                .fillna("")
            )
        # Without a year, the parser would make one up.
        dated = cells.where(cells.str.contains(r"\d{4}|[A-Za-z]{3}-\d\d"))
        # It would take Feb-02 for a day of this year.
        dated = dated.str.replace(r"^([A-Za-z]{3})-(\d\d)$", r"1-\1-\2", regex=True)
        times = pd.to_datetime(dated, format="mixed", utc=True, errors="coerce")
        self.refuse(times.isna().to_frame(column), "is not a time. Write it as 2019-05-12 18:30")
        return times.dt.tz_localize(None).astype("datetime64[s]")

    def refuse(self, wrong: pd.DataFrame, problem: str) -> None:
        """Raise for the first cell that is marked wrong, if there is one."""
        for row, column in np.argwhere(wrong.to_numpy())[:1]:
            number, name = wrong.index[row], wrong.columns[column]
            cell = f"{self.headings[name]} {self.cells.at[number, name][:40]!r}"
            raise UserError(f"{self.name}, row {number}: {cell} {problem}.")


def without_blanks(cells: pd.Series) -> pd.Series:
    """As text, with the usual ways to write "nothing" made empty."""
    cells = cells.fillna("").astype(str)
    return cells.mask(cells.str.lower().isin(_BLANKS), "")


def read_table(
    source: str | Path | pd.DataFrame, spellings: Spellings, most_rows: int, others: bool = False
) -> Table:
    """The columns that `spellings` names, whatever the case and punctuation of their headings.

    With `others`, the rest too, under their own headings. The files of a glob share one header.
    """
    rows: Iterator[Row]
    if isinstance(source, pd.DataFrame):
        name, separator, header = "The table", ",", [str(column) for column in source.columns]
        rows = enumerate(([str(cell) for cell in row] for row in source.itertuples(False)), 1)
    else:
        name = Path(without_credentials(str(source))).name
        separator, header, rows = _rows_of_files(source, spellings)
    body = dict(islice((row for row in rows if row[1] != header), most_rows + 1))
    if len(body) > most_rows:
        raise UserError(f"{name} has over {most_rows:,} rows, which is the limit. Keep fewer.")
    units_row = body.pop(next(iter(body))) if _begins_with_units(body) else []
    for number, cells in body.items():
        if any(cells[len(header) :]):
            raise UserError(
                f"{name}, row {number} has more cells than the header. "
                f"Put quotes around values that contain {separator!r}."
            )
        if _TOTAL.fullmatch(next(filter(None, cells), "")):
            raise UserError(f"{name}, row {number} sums up the other rows. Delete it.")
        cells += [""] * (len(header) - len(cells))
    places = _places(header, spellings)
    units: dict[str, str] = {}
    for place in sorted(set(range(len(header))) - set(places.values())) if others else ():
        parts = _WITH_UNITS.fullmatch(header[place])
        if (ours := parts[1] if parts else header[place]) and not ours.startswith("Unnamed: "):
            places.setdefault(ours, place)
            unit = parts[2] if parts else "".join(units_row[place : place + 1]).strip("()[]")
            units |= {ours: unit} if unit else {}
    for place in places.values():
        if [_plain(heading) for heading in header].count(_plain(header[place])) > 1:
            raise UserError(f"{name} has two columns named {header[place]!r}. Rename one.")
    columns = {ours: [cells[place] for cells in body.values()] for ours, place in places.items()}
    headings = {ours: header[place] for ours, place in places.items()}
    cells_by_row = pd.DataFrame(columns, list(body), dtype=object)
    return Table(name, cells_by_row, headings, header, separator, units)


def _begins_with_units(body: dict[int, list[str]]) -> bool:
    """As loggers and ERDDAP write them: a row with words above numbers, and no number but 1."""
    first, second = [*islice(body.values(), 2), [], []][:2]
    if any(_STARTS_AS_NUMBER.match(cell) and cell != "1" for cell in first):
        return False
    above = (a for a, b in zip(first, second, strict=False) if _STARTS_AS_NUMBER.match(b))
    return sum(cell == "-" or cell.lower() not in (*_BLANKS, "1") for cell in above) > 1


def _rows_of_files(
    source: str | Path, spellings: Spellings
) -> tuple[str, list[str], Iterator[Row]]:
    """The separator, the header, and the rows, whose numbers run on from file to file."""
    try:
        paths = [downloaded(name) for name in files_of(source)]
    except (OSError, ValueError) as error:
        raise UserError(without_credentials(f"Cannot read {source} ({error}). Check it.")) from None
    first = _text(paths[0])
    separator, _, header = _find_header(paths[0].name, first, spellings)

    def rows() -> Iterator[Row]:
        last = 0
        for path in paths:
            text, before = first if path == paths[0] else _text(path), last
            found = _rows(path.name, text, separator)
            if not any(cells == header for _, cells in islice(found, _HEADER_WITHIN)):
                raise UserError(
                    f"{path.name} and {paths[0].name} differ in their header. Give both one."
                )
            for number, cells in found:
                yield (last := before + number), cells

    return separator, header, rows()


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Name a CSV file.") from None
    if len(data) > _MOST_BYTES:
        raise UserError(f"{path.name} is over {_MOST_BYTES // 10**6} MB. Keep fewer rows.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise UserError(f"{path.name} is not a text table. Save it as CSV in UTF-8.")
    return text


def _rows(name: str, text: str, separator: str) -> Iterator[Row]:
    """The rows that are neither empty nor comments."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, 1):
            cells = [" ".join(cell.split()) for cell in row]
            if any(cells) and not re.match(r"#\s|```", cells[0]):
                yield number, cells
    except csv.Error as error:
        raise UserError(f"{name}, line {reader.line_num}: {error}. Check its quotes.") from None


def _find_header(name: str, text: str, spellings: Spellings) -> tuple[str, int, list[str]]:
    """The separator and row that give the most known headings. Sniffing trips over titles."""
    candidates = [
        (separator, number, cells)
        for separator in _SEPARATORS
        for number, cells in islice(_rows(name, text, separator), _HEADER_WITHIN)
    ]
    if not candidates:
        raise UserError(f"{name} is empty. It needs a header and a row for each entry.")
    return max(candidates, key=lambda candidate: len(_places(candidate[2], spellings)))


def _places(header: Iterable[str], spellings: Spellings) -> dict[str, int]:
    places = {_plain(heading): place for place, heading in enumerate(header)}
    found = {
        ours: [places[plain] for plain in map(_plain, options) if plain in places]
        for ours, options in spellings.items()
    }
    return {ours: matches[0] for ours, matches in found.items() if matches}


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _number(cell: str, mark: str) -> float:
    """The value of a cell such as 1,400,000, 1.4e6 or 1.4M, or NaN."""
    match = _BY_DECIMAL_MARK[mark].fullmatch(cell.replace("\N{MINUS SIGN}", "-"))
    if not match:
        return np.nan
    whole, fraction, exponent, suffix = match.groups("")
    whole = re.sub(r"[^\d-]", "", whole)
    if not (whole + fraction).strip("-"):
        return np.nan
    value = float(f"{whole}.{fraction}e{int(exponent or 0) + _POWERS[suffix.lower()]}")
    return value if np.isfinite(value) else np.nan
