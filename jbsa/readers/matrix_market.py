"""Matrix Market files, as the adjacency matrix of a graph."""

import io
import re
from array import array

import numpy as np
import scipy.io
import scipy.sparse

from jbsa.readers.errors import ReadError
from jbsa.readers.rows import Rows, refuse_repeats, without_mirror
from jbsa.readers.source import Source

# Network Repository writes one % where the format has two.
BANNER = re.compile(r"%+\s*matrixmarket\b", re.IGNORECASE)
_KIND = re.compile(r"\W*matrix\W+(coordinate|array)\W+(integer|real|double|pattern)\W+(general|symmetric)\b")


def read_matrix(source: Source) -> Rows:
    """Each entry is an edge, and a symmetric matrix holds each edge once."""
    layout, field, symmetry = _kind(source)
    coordinates = layout == "coordinate"
    n, size = _size(source, coordinates)
    # SciPy rounds large numbers and stops silently at a stray character. So it gets a clean copy, line for line,
    # with the entry's number where the weight stood. Coordinates are mirrored below, in case both triangles are there.
    copy = io.BytesIO()
    copy.write(f"%%MatrixMarket matrix {layout} integer {'general' if coordinates else symmetry}".encode())
    copy.write(b"\n" * max(1, source.line - 1) + size.encode())
    columns = ["i", "j"] * coordinates + ["weight"] * (field != "pattern")
    weights: list[int | float] = [0]
    lines = array("q", [source.line])
    for tokens in source:
        if len(tokens) != len(columns):
            raise source.unexpected(f"an entry as '{' '.join(columns)}'", tokens)
        place = [source.integer(token, "a vertex", 1, n) for token in tokens[: 2 * coordinates]]
        copy.write(b"\n" * (source.line - lines[-1]) + " ".join(map(str, [*place, len(weights)])).encode())
        weights.append(1 if field == "pattern" else source.weight(source.number(tokens[-1], "the weight")))
        lines.append(source.line)
    # SciPy fills a short symmetric array with zeros.
    if not coordinates and len(weights) - 1 != (count := n * n if symmetry == "general" else n * (n + 1) // 2):
        raise source.error(f"the matrix needs {count:,} entries, but the file has {len(weights) - 1:,}")
    copy.write(b"\n")
    matrix = _parse(source, copy)
    edges = np.flatnonzero([weights[entry] != 0 for entry in matrix.data])
    entries, numbers = np.stack([matrix.row, matrix.col], 1)[edges], matrix.data[edges]
    rows = without_mirror(Rows(n, entries, [weights[entry] for entry in numbers], np.asarray(lines)[numbers]))
    refuse_repeats(source, rows, "give a symmetric matrix, or each edge once")
    return rows


def _kind(source: Source) -> tuple[str, ...]:
    """The layout, the field and the symmetry."""
    kind: tuple[str, ...] = ()

    def note(comment: str) -> None:
        nonlocal kind
        if not kind and (banner := BANNER.match(comment)):
            if not (match := _KIND.match(comment[banner.end() :].lower())):
                raise source.unexpected("a real, integer or pattern matrix, general or symmetric", comment.split()[1:])
            kind = match.groups()

    source.rewind(note)
    next(source, [])
    if not kind:
        raise ReadError(source.file, 1, "expected the banner '%%MatrixMarket matrix ...'")
    source.rewind()
    return kind


def _size(source: Source, coordinates: bool) -> tuple[int, str]:
    """The number of vertices, and the line that tells SciPy how much to allocate."""
    tokens = next(source, [])
    if len(tokens) != 2 + coordinates:
        raise source.unexpected(f"the size as 'rows columns{' entries' * coordinates}'", tokens)
    n = source.variables(tokens[0])
    if source.integer(tokens[1], "the number of columns", 0) != n:
        raise source.error(f"the matrix of a graph must be square, not {tokens[0][:30]} by {tokens[1][:30]}")
    count = source.count(tokens[2] if coordinates else str(n * n), "entries")
    return n, f"{n} {n} {count}" if coordinates else f"{n} {n}"


def _parse(source: Source, copy: io.BytesIO) -> scipy.sparse.coo_array:
    copy.seek(0)
    try:
        return scipy.sparse.coo_array(scipy.io.mmread(copy, spmatrix=False))
    except ValueError as error:
        located = re.fullmatch(r"Line (\d+): (.*)", str(error))
        line, reason = (int(located[1]), located[2]) if located else (source.line, str(error))
        raise ReadError(source.file, line, reason) from None
