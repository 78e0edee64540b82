"""Tables of whitespace-separated numbers with comment lines, and the small settings files beside them."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import indexOf
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from bmc_pymc.errors import BMCError

_LONGEST_LINE = 2**20
_LARGEST_SETTINGS = 2**22
_FORTRAN_EXPONENT = re.compile(r"(?<=\d)[dD]?(?=[-+]\d{2,3}(?:\s|$))")
"""Fortran may write D for E, and leaves the letter out of a three-digit exponent."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """One chain file."""

    path: Path
    columns: list[np.ndarray]
    comments: list[tuple[int, str]]
    """Each comment, less its first ``#``, with the number of rows above it."""

    @property
    def header(self) -> list[str]:
        """The comments above the first row."""
        return [text for rows, text in self.comments if rows == 0]

    @property
    def footer(self) -> list[str]:
        """The comments below the last row."""
        return [text for rows, text in self.comments if rows >= len(self.columns[0])]

    def listed(self, names: list[str], source: str) -> list[tuple[str, np.ndarray]]:
        """Return each column with the name that ``source`` gives it. Names may repeat."""
        if len(names) != len(self.columns):
            raise BMCError(
                f"{self.path} has {len(self.columns)} columns, but {source} calls for {len(names)}. "
                "They must come from the same run."
            )
        return list(zip(names, self.columns, strict=True))

    def named(self, names: list[str], source: str) -> dict[str, np.ndarray]:
        """Return the columns by name, and refuse a name that repeats."""
        columns = dict(self.listed(names, source))
        if len(columns) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise BMCError(f"{self.path}: {source} names {repeated!r} twice.")
        return columns


def read_settings(path: Path) -> str:
    """Return the text of a small file beside a chain, or nothing if there is no such file."""
    if not path.is_file():
        return ""
    with _opened(path) as file:
        text = file.read(_LARGEST_SETTINGS + 1)
    if len(text) > _LARGEST_SETTINGS:
        raise BMCError(f"{path} is larger than 4 MiB, which is the limit for a run's settings.")
    return text


def first_line(path: Path) -> str:
    """Return the first line that is not blank."""
    with _opened(path) as file:
        return file.read(_LONGEST_LINE).lstrip().partition("\n")[0]


def read_table(path: Path, *, titled: bool = False, fixed_format: bool = False) -> Table:
    """Read every whole row of a file. A last row that is short, or has no line end, is still being written.

    If ``titled``, the first line names the columns and is a comment even without a ``#``. If the sampler
    writes in a ``fixed_format``, a last number as long as the one above it is whole even with no line end.
    """
    comments: list[tuple[int, str]] = []
    blocks: list[np.ndarray] = []
    rows: list[str] = []
    parsed = width = 0
    for text, unended in _blocks(path):
        body, _, rest = text.rstrip().rpartition("\n")
        block = _plain(f"{rows[0]}\n{body}\n", width) if rows and body and "#" not in text else None
        if block is None:
            rest = text
        else:
            blocks.append(block)
            parsed, rows = parsed + len(block), []
        for line in filter(None, _lines(rest)):
            if line[0] == "#" or (titled and not comments):
                comments.append((parsed + len(rows), line.removeprefix("#")))
            elif not unended or (fixed_format and rows and _ending(line) == _ending(rows[-1])):
                rows.append(line)
        width = width or (len(rows[0].split()) if rows else 0)
        # The latest row is held back, as it may be the file's last.
        if len(rows) > 1:
            blocks.append(_numbers(path, rows[:-1], width))
            parsed, rows = parsed + len(rows) - 1, rows[-1:]
    if rows and len(rows[0].split()) >= width:
        blocks.append(_numbers(path, rows, width))
    return Table(path=path, columns=_transposed(blocks) if blocks else [], comments=comments)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise BMCError(f"{path} cannot be read: {error}") from error


def _blocks(path: Path) -> Iterator[tuple[str, bool]]:
    """Yield blocks of whole lines, and whether each is a last line that has no line end."""
    unended = ""
    with _opened(path) as file:
        while text := file.read(_LONGEST_LINE // 4):
            lines, line_end, unended = (unended + text).rpartition("\n")
            if len(unended) >= _LONGEST_LINE:
                raise BMCError(f"{path} is not a chain: it has a line longer than the limit of 1 MiB.")
            if line_end:
                yield lines, False
    yield unended, True


def _lines(text: str) -> Iterator[str]:
    return map(str.strip, text.split("\n"))


def _plain(text: str, width: int) -> np.ndarray | None:
    """Return the numbers in a block of lines, or None unless each line is blank or has ``width`` of them.

    Nearly all of a long file is like this, and Arrow converts it twice as quickly as ``np.loadtxt``.
    """
    data = text.encode()
    codes = np.frombuffer(data, np.uint8)
    line_ends = codes == ord("\n")
    gaps = line_ends | (codes == ord(" ")) | (codes == ord("\t"))
    edges = np.flatnonzero(np.diff(gaps, prepend=True))
    words_by_line = np.diff(np.searchsorted(edges[::2], np.flatnonzero(line_ends)), prepend=0)
    if ((words_by_line != 0) & (words_by_line != width)).any():
        return None
    # The edges cut the text into words and gaps in turn. The gaps are marked as null, so nothing is copied.
    is_word = np.full(len(edges) // 8 + 1, 0b01010101, np.uint8)
    buffers = [pa.py_buffer(each) for each in (is_word, edges, data)]
    try:
        numbers = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return np.frombuffer(numbers.buffers()[1], count=len(numbers))[::2].reshape(-1, width).copy()


def _ending(line: str) -> int:
    """Return the length of a line's last number, without its sign."""
    return len(line.split()[-1].lstrip("-"))


def _numbers(path: Path, rows: list[str], width: int) -> np.ndarray:
    """Return the numbers in some rows, or refuse with the line number of the first bad row."""
    block = _parsed(rows)
    if block is not None and block.shape[1] == width:
        return block
    bad = next(row for row in rows if len(row.split()) != width or _parsed([row]) is None)
    number = 1 + indexOf((line for text, _ in _blocks(path) for line in _lines(text)), bad)
    if word := next((word for word in bad.split() if _parsed([word]) is None), None):
        raise BMCError(
            f"{path}, line {number}: {word[:40]!r} is not a number. A chain holds numbers separated by "
            "spaces or tabs, and comments that start with #."
        )
    raise BMCError(
        f"{path}, line {number}: {len(bad.split())} columns in place of {width}. Remove or repair that line."
    )


def _parsed(rows: list[str]) -> np.ndarray | None:
    """Return the rows as an array, as they stand or with Fortran's exponents mended, or else None."""
    for lines in rows, (_FORTRAN_EXPONENT.sub("e", row) for row in rows):
        with suppress(ValueError):
            return np.loadtxt(lines, comments=None, ndmin=2)
    return None


def _transposed(blocks: list[np.ndarray]) -> list[np.ndarray]:
    """Make contiguous columns, freeing each block in turn so that a large file is held only once."""
    table = np.empty((blocks[0].shape[1], sum(map(len, blocks))))
    end = table.shape[1]
    while blocks:
        block = blocks.pop()
        table[:, end - len(block) : end] = block.T
        end -= len(block)
    return list(table)
