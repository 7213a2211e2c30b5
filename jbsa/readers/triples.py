"""The formats made of rows `i j weight`: rudy Max-Cut, Biq Mac, OR-Library and qbsolv."""

from array import array
from typing import NamedTuple

import numpy as np

from jbsa.problems.exact import as_weights
from jbsa.problems.quadratic import Quadratic, from_entries
from jbsa.readers.errors import ReadError
from jbsa.readers.source import Source


class Rows(NamedTuple):
    """One instance, with variables counted from 0."""

    n: int
    entries: np.ndarray
    weights: list[int | float]
    lines: array

    @property
    def diagonal(self) -> np.ndarray:
        return self.entries[:, 0] == self.entries[:, 1]


def is_header(tokens: list[str]) -> bool:
    """Whether a line is `n m`. Some G-set copies add a stray word."""
    return len(tokens) >= 2 and all(map(str.isdigit, tokens[:2])) and all(map(str.isalpha, tokens[2:]))


def read_single(source: Source, format: str | None, sense: str | None) -> tuple[str, Quadratic]:
    """Read a Max-Cut or Biq Mac file. With no format, a diagonal row means Biq Mac."""
    rows = _instance(source)
    _end(source)
    format = format or ("biqmac" if rows.diagonal.any() else "maxcut")
    if format == "biqmac":
        return format, _binary(source, rows, 2, sense or "min")
    weights = as_weights("the weights", rows.weights)
    return format, from_entries("the weights", "cut", rows.n, rows.entries, weights, sense=sense or "max")


def read_orlib(source: Source, index: int, sense: str | None) -> Quadratic:
    """Read one instance of an OR-Library file. The others are parsed too, so that truncation never passes."""
    tokens = next(source, [])
    if len(tokens) != 1:
        raise source.unexpected("the number of instances", tokens)
    count = source.count(tokens[0], "instances")
    if index >= count:
        raise source.error(f"index is {index}, but the file has {count} instances, counted from 0")
    for i in range(count):
        rows = _instance(source)
        if i == index:
            chosen = rows
    _end(source)
    return _binary(source, chosen, 2, sense or "max")


def read_qbsolv(source: Source, sense: str | None) -> Quadratic:
    """Read a qbsolv file."""
    tokens = next(source, [])
    if len(tokens) != 6 or [token.lower() for token in tokens[:2]] != ["p", "qubo"]:
        raise source.unexpected("the header 'p qubo topology maxNodes nNodes nCouplers'", tokens)
    header, n = source.line, source.variables(tokens[3])
    nodes, couplers = source.count(tokens[4], "diagonal rows"), source.count(tokens[5], "couplers")
    rows = _rows(source, n, nodes + couplers, 0)
    _end(source)
    if (found := rows.diagonal.sum()) != nodes:
        raise ReadError(source.file, header, f"the header claims {nodes:,} diagonal rows, but there are {found:,}")
    return _binary(source, rows, 1, sense or "min")


def _instance(source: Source) -> Rows:
    tokens = next(source, [])
    if not is_header(tokens):
        raise source.unexpected("the header 'variables rows'", tokens)
    return _rows(source, source.variables(tokens[0]), source.count(tokens[1], "rows"), 1)


def _rows(source: Source, n: int, count: int, base: int) -> Rows:
    ends, weights, lines = array("i"), [], array("q")
    for row in range(count):
        tokens = next(source, [])
        if len(tokens) != 3:
            raise source.unexpected(f"row {row + 1:,} of {count:,} as 'i j weight'", tokens)
        ends.append(source.integer(tokens[0], "a variable", base, n - 1 + base))
        ends.append(source.integer(tokens[1], "a variable", base, n - 1 + base))
        weights.append(source.weight(source.number(tokens[2], "the weight")))
        lines.append(source.line)
    return Rows(n, np.asarray(ends).reshape(-1, 2) - base, weights, lines)


def _end(source: Source) -> None:
    if tokens := next(source, []):
        raise source.unexpected("the end of the file after the rows that the header claims", tokens)


def _binary(source: Source, rows: Rows, factor: int, sense: str) -> Quadratic:
    """A QUBO in which each row off the diagonal counts `factor` times."""
    # A pair listed twice may be a full symmetric matrix or a mistake, and the two readings differ.
    keys = rows.entries.min(1).astype(np.int64) * rows.n + rows.entries.max(1)
    order = np.argsort(keys, kind="stable")
    if (repeats := order[1:][np.diff(keys[order]) == 0]).size:
        row = repeats.min()
        first = rows.lines[np.argmax(keys == keys[row])]
        raise ReadError(source.file, rows.lines[row], f"this pair is already on line {first}; list each pair once")
    scaled = [w if loop else factor * w for w, loop in zip(rows.weights, rows.diagonal.tolist(), strict=True)]
    return from_entries("the weights", "binary", rows.n, rows.entries, as_weights("the weights", scaled), sense=sense)
