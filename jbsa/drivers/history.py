"""`History`: the progress of a run."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jbsa.core.extras import require
from jbsa.core.types import AnyArray

if TYPE_CHECKING:
    import pandas


class History(NamedTuple):
    """The record after each generation, along the last axis. Once a run has stopped, its last entry repeats.

    Attributes:
        evaluations: The evaluations spent so far.
        best_value: The value of the best point so far, in the user's sign.
        feasible: Whether that point is valid and breaks no constraint.
    """

    evaluations: AnyArray
    best_value: AnyArray
    feasible: AnyArray

    def to_frame(self) -> "pandas.DataFrame":
        """A pandas table with a row for each generation, and a `seed` column if there are several.

        >>> History([32, 64], [3, 5], [True, True]).to_frame().columns.tolist()
        ['generation', 'evaluations', 'best_value', 'feasible']
        """
        places = np.indices(np.shape(self.evaluations))
        columns = {"seed": places[0]} if len(places) > 1 else {}
        columns |= {"generation": places[-1] + 1, **self._asdict()}
        return require("pandas", "pandas").DataFrame({name: np.ravel(column) for name, column in columns.items()})
