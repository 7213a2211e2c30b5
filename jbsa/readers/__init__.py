"""Read problems from published instance files."""

from jbsa.readers.errors import ReadError
from jbsa.readers.formats import FORMATS, read

__all__ = ["FORMATS", "ReadError", "read"]
