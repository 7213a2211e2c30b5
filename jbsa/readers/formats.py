"""Tell the format of a file and hand it to its reader."""

import dataclasses
import os
import re

from jbsa.core.checks import one_of, whole
from jbsa.problems.base import SENSES, Problem
from jbsa.problems.exact import NeedsX64
from jbsa.readers.dimacs import read_clauses
from jbsa.readers.errors import ReadError, ReadNeedsX64
from jbsa.readers.source import Source, open_source
from jbsa.readers.triples import is_header, read_orlib, read_qbsolv, read_single

FORMATS = ("maxcut", "orlib", "biqmac", "qbsolv", "cnf", "wcnf")
_BY_WORD = {"cnf": "cnf", "wcnf": "wcnf", "qubo": "qbsolv"}


def read(
    path: str | os.PathLike[str], *, format: str | None = None, index: int | None = None, sense: str | None = None
) -> Problem:
    r"""Read a problem from an instance file, which may be compressed with gzip or xz.

    Args:
        path: The file.
        format: "maxcut", "orlib", "biqmac", "qbsolv", "cnf" or "wcnf". By default the name and content tell.
        index: Which instance of an OR-Library file, counted from 0. By default the first.
        sense: "max" or "min", to override the format's own.

    Returns:
        The problem. Its `format` and `sense` say how the file was read.

    Raises:
        ReadError: The file is malformed, truncated or past a limit. If it only needs 64-bit types, the error is also
            a `jbsa.problems.NeedsX64`.
        OSError: The file cannot be opened.

    Example:
        >>> import pathlib, tempfile
        >>> from jbsa.readers import read
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "path.txt")
        ...     _ = path.write_text("3 2\n1 2 5\n2 3 7\n")
        ...     problem = read(path)
        >>> problem.format, problem.sense, int(problem([0, 1, 0]))
        ('maxcut', 'max', 12)
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path, not {path!r}")
    file = os.fsdecode(path)
    format = None if format is None else one_of("format", format, FORMATS)
    sense = None if sense is None else one_of("sense", sense, SENSES)
    index = 0 if index is None else whole("index", index, 0)
    with open_source(file) as source:
        try:
            return _parse(source, format or _detect(source), index, sense)
        except ReadError:
            raise
        except ValueError as error:  # the rows are sound, but the problem refuses their sum
            raise (ReadNeedsX64 if isinstance(error, NeedsX64) else ReadError)(file, None, str(error)) from None


def _parse(source: Source, format: str | None, index: int, sense: str | None) -> Problem:
    source.rewind()
    problem: Problem
    if format == "orlib":
        problem = read_orlib(source, index, sense)
    elif index:
        raise ReadError(source.file, None, f"index is {index}, but only an OR-Library file has several instances")
    elif format == "qbsolv":
        problem = read_qbsolv(source, sense)
    elif format in ("cnf", "wcnf"):
        problem = read_clauses(source, format, sense)
    else:
        format, problem = read_single(source, format, sense)
    return dataclasses.replace(problem, format=format)


def _detect(source: Source) -> str | None:
    """The format, or None for Max-Cut or Biq Mac, which only the rows can tell apart."""
    extension = os.path.splitext(re.sub(r"\.(gz|xz)$", "", source.file.lower()))[1][1:]
    tokens = [token.lower() for token in next(source, [])]
    if not tokens:
        raise source.error("the file holds no data")
    if tokens[0] == "p" and len(tokens) > 1 and tokens[1] in _BY_WORD:
        return _BY_WORD[tokens[1]]
    if extension in ("cnf", "wcnf"):
        return extension
    if len(tokens) == 1 and tokens[0].isdigit():
        return "orlib"
    if extension == "qubo":
        return "qbsolv"
    if is_header(tokens):
        return "biqmac" if extension == "sparse" else None
    unknown = source.unexpected("a header", tokens)
    # Without a hard clause, a WCNF looks just like a CNF that has lost its header.
    if tokens[-1] == "0" and (tokens[0] == "h" or any(line[0] in ("h", "H") for line in source)):
        return "wcnf"
    reason = f"cannot tell the format ({unknown.reason}); give format as one of {', '.join(FORMATS)}"
    raise ReadError(source.file, unknown.line, reason)
