"""A file as a stream of tokenised lines, within limits, with errors that know their line."""

import gzip
import io
import lzma
import math
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from typing import Any, TextIO

from jbsa.core.checks import MAX_VARIABLES
from jbsa.problems.exact import MAX_INTEGER
from jbsa.readers.errors import ReadError

MAX_FILE_BYTES = 2**32
MAX_TEXT_BYTES = 2**32
MAX_LINE_LENGTH = 2**26
MAX_TERMS = 200_000_000
# Variables that no row names are legal, but a tiny file must not make a huge problem.
FREE_VARIABLES = 100_000
VARIABLES_PER_BYTE = 10


class Source:
    """Iterates over the tokens of each line that is neither blank nor a comment."""

    def __init__(self, file: str, text: TextIO, size: int) -> None:
        self.file, self.text, self.size, self.line = file, text, size, 0
        self.most_variables = min(MAX_VARIABLES, max(FREE_VARIABLES, VARIABLES_PER_BYTE * size))

    def __iter__(self) -> "Source":
        return self

    def __next__(self) -> list[str]:
        while line := self.text.readline(MAX_LINE_LENGTH + 1):
            self.line += 1
            if len(line) > MAX_LINE_LENGTH:
                raise self.error(f"the line is longer than the limit of {MAX_LINE_LENGTH:,} characters")
            tokens = line.split()
            if tokens and tokens[0][0] not in "cC#":
                if "\0" in line:
                    raise self.error("this is binary data or UTF-16; save it as ASCII or UTF-8 text")
                if "_" in line:  # which int() would skip
                    raise self.unexpected("numbers", tokens)
                return tokens
        raise StopIteration

    def rewind(self) -> None:
        """Start again from the first line."""
        self.text.seek(0)
        self.line = 0

    def error(self, reason: str) -> ReadError:
        """An error at the line last read."""
        return ReadError(self.file, max(self.line, 1), reason)

    def unexpected(self, wanted: str, tokens: list[str]) -> ReadError:
        """An error that quotes what was found instead."""
        found = " ".join(tokens[:12])
        return self.error(f"expected {wanted}, found {found[:60]!a}" if tokens else f"the file ends before {wanted}")

    def integer(self, token: str, what: str, least: int, most: float = math.inf) -> int:
        """A whole number in range."""
        try:
            value = int(token)
        except ValueError:
            number = self.number(token, what)  # NumPy's savetxt writes 1 as 1.000e+00
            if not isinstance(number, int):
                raise self.unexpected(f"a whole number for {what}", [token]) from None
            value = number
        if not least <= value <= most:
            limit = f"at least {least:,}" if value < least else f"at most {most:,}"
            raise self.error(f"{what} must be {limit}, not {token[:30]}")
        return value

    def number(self, token: str, what: str) -> int | float:
        """A finite number; an exact int if it is whole."""
        try:
            value = float(token)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.unexpected(f"a finite number for {what}", [token])
        if abs(value) < 2**53:
            return int(value) if value.is_integer() else value
        exact = Decimal(token)
        if exact != int(exact):
            raise self.error(f"{what} is too large to keep its fraction: {token[:30]}")
        return int(exact)

    def weight(self, value: int | float) -> int | float:
        """A weight that a problem can hold."""
        if abs(value) > MAX_INTEGER:
            raise self.error("the weight is more than 2**62, which is too large to be exact")
        return value

    def variables(self, token: str) -> int:
        """A header's number of variables."""
        n = self.integer(token, "the number of variables", 1, MAX_VARIABLES)
        if n > self.most_variables:
            raise self.error(f"{n:,} variables are far more than a file of {self.size:,} bytes can use")
        return n

    def count(self, token: str, what: str) -> int:
        """A header's number of rows or clauses. One that is only somewhat too high fails where the file ends."""
        count = self.integer(token, f"the number of {what}", 0, MAX_TERMS)
        if count > max(self.size, 10_000):
            raise self.error(f"the header claims {count:,} {what}, far more than a file of {self.size:,} bytes holds")
        return count


@contextmanager
def open_source(file: str) -> Iterator[Source]:
    """Open a plain, gzip or xz file, whatever it is named."""
    status = os.stat(file)
    if not stat.S_ISREG(status.st_mode):
        raise ReadError(file, None, "not a regular file")
    if (size := status.st_size) > MAX_FILE_BYTES:
        raise ReadError(file, None, f"the file is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    with ExitStack() as stack:
        raw = stack.enter_context(open(file, "rb"))
        stream: Any = raw
        for magic, module in ((b"\x1f\x8b", gzip), (b"\xfd7zXZ", lzma)):
            if stream is raw and raw.peek(len(magic)).startswith(magic):
                stream = stack.enter_context(module.open(raw))
                size = _measure(file, stream)
        # Only comments may be other than ASCII, so it does not matter what they turn into.
        yield Source(file, stack.enter_context(io.TextIOWrapper(stream, "utf-8-sig", "replace")), size)


def _measure(file: str, stream: Any) -> int:
    """Decompress once without keeping anything, so that a bomb or a damaged archive costs no memory."""
    size = 0
    try:
        while chunk := stream.read(2**20):
            if (size := size + len(chunk)) > MAX_TEXT_BYTES:
                raise ReadError(file, None, f"it decompresses to more than the limit of {MAX_TEXT_BYTES:,} bytes")
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ReadError(file, None, f"the compressed data are truncated or damaged ({error})") from None
    stream.seek(0)
    return size
