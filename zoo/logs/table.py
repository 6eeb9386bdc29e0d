"""A log's table, from a file as a spreadsheet saves it. Its index holds the row numbers that the user sees."""

import csv
import json
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.errors import UsageError, first_line, quoted

SEPARATORS = ",;\t|"
HEADER_ROWS = 50
"""The header must be among the first of this many."""
MOST_COLUMNS = 4096
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def plain(name: object) -> str:
    return str(name).strip().casefold()


def _header(path: Path, encoding: str, wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """The first row that names the most of the `wanted` columns: its place, its separator and its cells."""
    with path.open(encoding=encoding, errors="backslashreplace", newline="") as file:
        lines = list(islice(iter(lambda: file.readline(1 << 17), ""), HEADER_ROWS))
    rows = [
        (place, separator, cells)
        for separator in SEPARATORS
        for place, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    ]
    if not rows:
        raise UsageError(f"{path} is empty.")
    return max(rows, key=lambda row: (len({*map(plain, row[2])} & {*wanted}), len(row[2]), -row[0]))


def _read_csv(path: Path, wanted: Collection[str]) -> pd.DataFrame:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    place, separator, names = _header(path, encoding, wanted)
    if len(names) > MOST_COLUMNS:
        raise UsageError(f"A log may have {MOST_COLUMNS:,} columns, and this one has {len(names):,}.")
    # One more column than the header has catches a row that is too long. Cells stay text until their role is known.
    options: dict[str, Any] = {"names": range(len(names) + 1), "index_col": False, "dtype": "string[pyarrow]"}
    options |= {"sep": separator, "skiprows": place + 1, "skip_blank_lines": False, "skipinitialspace": True}
    options |= {
        "encoding": encoding,
        "encoding_errors": "backslashreplace",
        "keep_default_na": False,
        "na_values": [""],
    }
    with pd.read_csv(path, chunksize=50_000, **options) as chunks:
        table = pd.concat(chunks)
    table.index += place + 2
    table.columns = pd.Index([*names, ""])
    return table


def read_table(source: Any, wanted: Collection[str]) -> pd.DataFrame:
    """From a CSV or Parquet file, or a frame. Empty rows and empty columns without a name are left out."""
    if isinstance(source, pd.DataFrame):
        has_named_index = any(source.index.names) and not {*source.index.names} & {*source.columns}
        table = source.reset_index(drop=not has_named_index)
    elif not isinstance(source, Path):
        table = read_table(source.to_pandas(), wanted)
    elif not source.is_file():
        raise UsageError(f"There is no file {quoted(str(source))}.")
    elif source.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{source.name} is a workbook. Save its sheet as CSV.")
    else:
        try:
            is_parquet = source.suffix.lower() in (".parquet", ".pq")
            table = read_table(pd.read_parquet(source), wanted) if is_parquet else _read_csv(source, wanted)
        except (ValueError, csv.Error) as error:
            raise UsageError(f"{source} cannot be read as a table ({first_line(error)[:200]}).") from error
    table = table.dropna(how="all")
    is_named = np.array([bool(plain(name)) and not plain(name).startswith("unnamed: ") for name in table.columns])
    for place in np.flatnonzero(~is_named[1:]) + 1:  # The first is where pandas writes its index.
        if (row := table.iloc[:, place].first_valid_index()) is not None:
            raise UsageError(
                f"Row {row} has a value in column {place + 1}, which has no name. If numbers have decimal commas, "
                "separate the columns with semicolons."
            )
    table = table.loc[:, is_named]
    table.columns = pd.Index([str(name).strip() for name in table.columns])
    if (repeated := table.columns.map(plain).duplicated()).any():
        raise UsageError(f"The log has two columns called {quoted(table.columns[repeated][0])}. Rename one.")
    if table.empty:
        raise UsageError("The log has no rows.")
    return table


def refuse(column: pd.Series, is_wrong: Any, what: str) -> None:
    """Name the first cell of a column that `is_wrong`, if there is one."""
    if (places := np.flatnonzero(np.asarray(is_wrong))).size:
        value = column.iloc[places[0]]
        holds = "is empty" if pd.isna(value) else f"holds {quoted(str(value))}"
        others = f" {len(places) - 1:,} more rows are like it." if len(places) > 1 else ""
        raise UsageError(f"Row {column.index[places[0]]}, column {quoted(column.name)} {holds}. {what}{others}")


def has_decimal_commas(table: pd.DataFrame) -> bool:
    """Whether a cell shows it. In 1,234 the comma might also mark thousands."""
    texts = (table[name] for name in table if pd.api.types.is_string_dtype(table[name]))
    telling = r"\s*[-+−]?(0?,\d+|[\d.]+,(\d{1,2}|\d{4,})|\d{4,},\d+|[\d.]*\.\d{3},\d+)([eE][-+]?\d+)?\s*"
    return any(column.str.contains(",", regex=False).any() and column.str.fullmatch(telling).any() for column in texts)


def as_numbers(column: pd.Series, decimal_commas: bool) -> np.ndarray:
    """NaN where a cell is empty or is no number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    text = column.astype("string[pyarrow]").str.strip()
    if decimal_commas:
        is_grouped = text.str.fullmatch(r"[-+−]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?").fillna(False)
        if not text.str.contains(",", regex=False).any():
            refuse(
                column, is_grouped, "Other columns have decimal commas, so its point may mark thousands or decimals."
            )
        text = text.mask(is_grouped, text.str.replace(".", "", regex=False)).str.replace(",", ".", regex=False)
    try:
        return text.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    except ValueError:
        is_grouped = text.str.fullmatch(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?").fillna(False)
    if not text.str.contains(".", regex=False).any():
        refuse(column, is_grouped, "Its comma may mark thousands or decimals. Save the numbers without thousands.")
    text = text.mask(is_grouped, text.str.replace(",", "", regex=False)).str.replace("−", "-").str.lower()
    return pd.to_numeric(text.replace(TRUTHS), errors="coerce").to_numpy(np.float64, na_value=np.nan)
