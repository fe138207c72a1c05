"""CSV files, read once from top to bottom. DuckDB splits them into cells, and every cell stays text until asked for."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.engine.memory import local_budget
from daskcluster.extras import require
from daskcluster.storage.columns import OBJECTS, Column, arrow, check_distinct
from daskcluster.storage.location import Location

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_STREAMING = {"threads": 1, "temp_directory": ""}
_BUFFER_BYTES = 2**22
_COLUMN_BYTES = 2**17  # DuckDB works on 2,048 rows at a time
_SNIFFED_ROWS = 2048
_BATCH_CELLS = 2**18
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_MISSING = ("", "na", "n/a", "#n/a", "null", "none")
_WORDS = {"true": "1", "false": "0"}
# No cell is this, so a null marks a line that ended early, and an empty cell stays empty.
_NEVER = "\x1f"
_READING = {"nullstr": _NEVER, "null_padding": True} | dict.fromkeys(
    ("auto_detect", "header", "parallel", "hive_partitioning"), False
)


@dataclass(frozen=True)
class Dialect:
    """What the caller says of a file. None is left to be found."""

    delimiter: str | None = None
    decimal: str = "."
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.encoding not in ("utf-8", "utf-16", "latin-1"):
            raise ValueError(f'encoding must be "utf-8", "utf-16" or "latin-1", not {self.encoding!r}')
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"skip_rows cannot be negative, as {self.skip_rows} is")


class CsvTable:
    """Blank rows, and titles above the header, are all that is left out."""

    def __init__(self, location: Location, dialect: Dialect) -> None:
        with location.accessing("read"):
            files, name = location.files()
            exists = files.isfile(name)
        if not exists:
            raise FileNotFoundError(f"there is no file at {location}")
        self.label, self._location, self._dialect = str(location), location, dialect
        # One short line hides the delimiter unless lines are padded. But with padding, any character that a row has
        # many of can pass for it, so that comes second.
        self._delimiter, self._n_cells = self._sniff(padded=dialect.delimiter is not None)
        if self._n_cells == 1:
            self._delimiter, self._n_cells = self._sniff(padded=True)
        local_budget().require(self._n_cells * _COLUMN_BYTES, f"reading {self._n_cells:,} columns of text")
        self._above, self.titles, self.names, self.unnamed = self._head()
        self.blank_rows = 0

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        duckdb = require("duckdb", "reading CSV")
        try:
            with duckdb.connect(config=_OFFLINE | _STREAMING) as duck:
                if not self._location.is_local:
                    duck.register_filesystem(self._location.files()[0])
                yield duck
        except (duckdb.Error, OSError) as error:
            reason = re.split(r"Possible (?:fixes|Solution)|The search space", str(error))[0].strip()
            with self._location.accessing("read"):
                raise ValueError(f"{reason} (are its line ends mixed? See also --delimiter and --encoding)") from None

    def _call(self, duck: Any, function: str, **options: Any) -> str:
        """Only the options' names are in the SQL. Their values, and the path, are bound."""
        options = {"quote": '"', "escape": '"', "comment": "", "encoding": self._dialect.encoding, **options}
        options["buffer_size"] = _BUFFER_BYTES
        options = {key: value for key, value in options.items() if value is not None}
        for key, value in {"path": glob.escape(self._location.url), **options}.items():
            duck.execute(f"set variable csv_{key} = ?", [value]).fetchall()
        named = ", ".join(f"{key} = getvariable('csv_{key}')" for key in options)
        return f"{function}(getvariable('csv_path'), {named})"

    def _sniff(self, padded: bool) -> tuple[str, int]:
        """The delimiter and the table's width. Which rows to skip is not left to DuckDB, which may skip data."""
        options = {"skip": self._dialect.skip_rows, "delim": self._dialect.delimiter, "sample_size": _SNIFFED_ROWS}
        with self._connection() as duck:
            call = self._call(duck, "sniff_csv", null_padding=padded, all_varchar=True, **options)
            return duck.sql(f"select Delimiter, len(Columns) from {call}").fetchall()[0]

    def _lines(self) -> Iterator[Any]:
        """Every row as cells, with one cell to spare, which shows a row that is too long."""
        cells = {f"c{i}": "VARCHAR" for i in range(self._n_cells + 1)}
        with self._connection() as duck:
            # Or it would keep what it has read, up to most of the machine's memory.
            duck.execute("set memory_limit = ?", [f"{16 * _BUFFER_BYTES + len(cells) * _COLUMN_BYTES}B"]).fetchall()
            given = {"skip": self._dialect.skip_rows or 0, "delim": self._delimiter, "columns": cells}
            rows = duck.sql(f"from {self._call(duck, 'read_csv', **given, **_READING)}")
            yield from rows.to_arrow_reader(max(_BATCH_CELLS // len(cells), 512))

    def _head(self) -> tuple[int, list[str], list[str], list[str]]:
        """How many rows come before the data, the titles among them, the columns' names, and those made up."""
        rows = [[cell.strip() for cell in row.values() if cell is not None] for row in self._first_rows()]
        filled = [[cell for cell in row if cell] for row in rows]
        if not any(filled):
            raise ValueError(f"{self.label} has no rows")
        top = next((n for n, cells in enumerate(filled) if cells and not self._is_title(rows[n])), None)
        if top is None:
            top = next(n for n, cells in enumerate(filled) if cells)
        first, titles = rows[top], [" ".join(cells) for cells in filled[:top] if cells]
        made_up = [f"column{i}" for i in range(len(first))]
        if not self._is_header(first, titles):
            return top, titles, made_up, []
        names = [cell or made for cell, made in zip(first, made_up, strict=True)]
        check_distinct(names, self.label)
        return top + 1, titles, names, [name for name, cell in zip(names, first, strict=True) if not cell]

    def _first_rows(self) -> list[dict]:
        return next((batch[:64].to_pylist() for batch in self._lines()), [])

    def _is_title(self, row: list[str]) -> bool:
        """Words that stop short of the table's width, or that a spreadsheet padded to it."""
        if self._dialect.skip_rows is not None or self._dialect.header is False or self._n_cells == 1:
            return False
        return not _NUMBER.fullmatch(row[0]) and (len(row) < self._n_cells or not any(row[1:]))

    def _is_header(self, row: list[str], titles: list[str]) -> bool:
        if self._dialect.header is not None:
            return self._dialect.header
        cells = [cell for cell in row if cell]
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
        if not numbers:
            return True
        if titles or len(numbers) < len(cells) or numbers == [str(i) for i in range(len(numbers))]:
            raise ValueError(
                f"the cells {row[:6]} at the top of {self.label} could be names or data: say which with --header "
                "or --no-header (header=), or correct them with --skip-rows or --delimiter"
            )
        return False

    @property
    def columns(self) -> dict[str, Column]:
        return {name: Column(name, OBJECTS) for name in self.names}

    def batches(self, columns: Sequence[Column]) -> Iterator[Any]:
        """Columns of objects come as the text that they are, and the others as numbers."""
        pa, pc = arrow(), arrow("compute")
        above, row, self.blank_rows = self._above, 0, 0
        places = [self.names.index(column.name) for column in columns]
        for lines in self._lines():
            lines, above = lines[above:], max(above - len(lines), 0)
            blank = _all_blank(lines.columns)
            if blank.any():
                self.blank_rows += int(blank.sum())
                lines = lines.filter(pc.invert(pa.array(blank)))
            self._check_widths(lines, row)
            arrays = [
                lines.column(place) if column.dtype == OBJECTS else self._numbers(lines.column(place), column, row)
                for place, column in zip(places, columns, strict=True)
            ]
            yield pa.record_batch(arrays, names=[column.name for column in columns])
            row += len(lines)

    def _check_widths(self, lines: Any, first_row: int) -> None:
        last = max((i for i, name in enumerate(self.names) if name not in self.unnamed), default=0)
        short = lines.column(last).is_null().to_numpy(zero_copy_only=False)
        spare = lines.columns[last + 1 :]
        if len(wrong := np.flatnonzero(short | ~_all_blank(spare) if spare else short)):
            cells = [cell for cell in lines[int(wrong[0]) :][:1].to_pylist()[0].values() if cell is not None]
            raise ValueError(
                f"data row {first_row + wrong[0] + 1:,} of {self.label} has {len(cells)} cells, and the first row "
                f"has {last + 1}: {self._delimiter.join(cells)[:80]!r}. Mend or remove it, or set --delimiter or "
                "--skip-rows"
            )

    def _numbers(self, text: Any, column: Column, first_row: int) -> Any:
        pa, pc = arrow(), arrow("compute")
        # With decimal commas a point groups thousands, or is a mistake: either way it must not pass as a point.
        swapped = text
        if self._dialect.decimal == ",":
            swapped = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
        if (numbers := _cast(swapped)) is not None:
            return numbers
        words = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(swapped)), "\N{MINUS SIGN}", "-")
        words = pc.if_else(pc.is_in(words, pa.array(_MISSING)), None, words)
        for word, number in _WORDS.items():
            words = pc.if_else(pc.equal(words, word), number, words)
        if (numbers := _cast(words)) is not None:
            return numbers
        low, high = 0, len(words)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if _cast(words[low:middle]) is None else (middle, high)
        raise ValueError(self._not_a_number(column.name, first_row + low, text[low].as_py()))

    def _not_a_number(self, name: str, row: int, value: str) -> str:
        advice = "list the features with --columns (columns=), and other columns with --keep (keep=)"
        if _NUMBER.fullmatch(value) and self._dialect.decimal == "." and "," in value:
            advice = 'if the comma is a decimal mark, give --decimal , (decimal=","); remove marks of thousands'
        elif re.fullmatch(r"[-+\d\s.,']+", value) and re.search(r"\d[\s.,']\d", value):
            advice = f"the decimal mark is {self._dialect.decimal!r} (--decimal), and thousands take no mark"
        elif len(self.names) == 1:
            advice = "if the line has several cells, name what separates them with --delimiter (delimiter=)"
        return f"column {name!r} of {self.label} has {value[:80]!r} in data row {row + 1:,}, not a number: {advice}"


def _cast(text: Any) -> Any:
    try:
        return text.cast(arrow().float64())
    except arrow().ArrowInvalid:
        return None


def _all_blank(columns: Sequence[Any]) -> np.ndarray:
    pc, blank = arrow("compute"), np.ones(len(columns[0]), bool)
    for cells in columns:
        blank &= pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True).to_numpy(zero_copy_only=False)
        if not blank.any():
            break
    return blank
