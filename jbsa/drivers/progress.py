"""The progress bar."""

import sys
from typing import Any

from tqdm.auto import tqdm

from jbsa.core import checks

_QUIET_SECONDS = 2


def progress_bar(progress: bool | None, total: int | None, unit: str) -> Any:
    """A bar that, by default, appears only for a long run on a terminal or in a notebook."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    shown = watched if progress is None else checks.flag("progress", progress)
    delay = 0 if progress else _QUIET_SECONDS
    return tqdm(total=total, unit=f" {unit}", unit_scale=True, disable=not shown, delay=delay, leave=bool(progress))
