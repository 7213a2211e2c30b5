"""Recognise the constraints in a penalty QUBO, so that chains can move among the points that keep them.

A penalty `P * (sum(x) - k)**2` leaves a clique of large couplings. A single flip must climb it, and so sees no cost.
"""

from collections import defaultdict

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.pytrees import pytree, static
from jbsa.mcmc.target import Target
from jbsa.mcmc.targets.assignment import Assignment
from jbsa.mcmc.targets.selection import Selection
from jbsa.mcmc.targets.views import OneHot
from jbsa.problems.base import Problem, Restated
from jbsa.problems.counted import CountedDense
from jbsa.problems.dense import DenseQuadratic
from jbsa.problems.exact import as_weights
from jbsa.problems.precision import available, precision_of
from jbsa.problems.sparse import FORMS, Quadratic
from jbsa.problems.tables import from_tables
from jbsa.space.space import Space

_MOST_VARIABLES = 4096
_LEVELS = (0.999, 0.7, 0.49, 0.2)  # shares of the largest coupling, from which on a coupling is taken for a penalty
_SMALLEST_GROUP = 3
_LEAST_SHARE = 0.1  # of a variable's clashes that lie in its group; smaller cliques come by chance
_PATIENCE = 32
_LEAST_COVER = 0.5
_EVENNESS = 0.5  # a penalty adds alike to all couplings of a group: the least is at least this share of the greatest
_MOST_LOOKUPS = 2**17  # tables times values, past which a trial of the categories would take long


@pytree
class Square(Problem):
    """Pair terms on permutations of `n` items, for its target alone."""

    matrix: Array
    linear: Array

    @property
    def sweep_work(self) -> int:
        return 60 * self.n**3

    def target(self, rough: bool = False) -> Target:
        matrix, linear = (part.astype(available(part.dtype)) for part in (self.matrix, self.linear))
        pairs = jnp.asarray(np.stack(np.triu_indices(self.n, 1), 1).astype(np.int32))
        return Assignment(dtype=matrix.dtype, pairs=pairs, size=self.n, matrix=matrix, linear=linear)


@pytree
class Grouped(Restated):
    """A problem whose anneals keep its groups one-hot. The closing descent is free to leave them."""

    inner: Problem
    group: Array
    value: Array
    sizes: tuple[int, ...] = static()

    @property
    def sweep_work(self) -> int:
        return self.inner.sweep_work

    def target(self, rough: bool = False) -> Target:
        if not rough:
            return self.whole.target()
        inner, sizes = self.inner.target(), np.array(self.sizes, np.int32)
        return OneHot(dtype=inner.dtype, inner=inner, group=self.group, value=self.value, sizes=sizes)


@pytree
class CountPenalty(CountedDense):
    """Its anneals keep the count of the penalty `P * (sum(x) - ones)**2`. The closing descent is free to leave it."""

    matrix: Array
    linear: Array

    def target(self, rough: bool = False) -> Target:
        if not rough:
            return self.whole.target()
        return Selection(dtype=self.matrix.dtype, n=self.n, matrix=self.matrix, linear=self.linear)


def grouped(problem: Problem) -> Problem | None:
    """None unless most variables lie in groups. Whether to trust those is for the caller to find out."""
    if not isinstance(problem, Quadratic) or problem.n > _MOST_VARIABLES:
        return None
    joins_all = isinstance(problem, DenseQuadratic)
    if not joins_all and not np.any(np.asarray(problem.linear)):
        return None
    costs, linear = _costs(problem)
    if joins_all and (counted := _as_selection(problem, costs, linear)) is not None:
        return counted
    wanted = (linear < 0) & np.any(np.asarray(problem.linear))  # a one-hot penalty rewards a lone one
    if wanted.mean() < _LEAST_COVER or costs.max() <= 0:
        return None
    best: list[np.ndarray] = []
    for level in _LEVELS:
        clashes = (costs >= level * costs.max()) & wanted & wanted[:, None]
        rows = [row for row in _disjoint_cliques(clashes) if _is_even(costs[np.ix_(row, row)])]
        for row in rows:
            clashes[np.ix_(row, row)] = False
        if len(rows) ** 2 == problem.n and (square := _square(rows, _disjoint_cliques(clashes))) is not None:
            return _as_assignment(problem, costs, linear, square)
        best = max(best, rows, key=lambda groups: sum(map(len, groups)))
    return _as_categories(problem, costs, linear, best) if sum(map(len, best)) >= _LEAST_COVER * problem.n else None


def _costs(problem: Quadratic) -> tuple[np.ndarray, np.ndarray]:
    """`linear @ x + x @ costs @ x / 2` is the problem to be minimised, up to a constant and a unit."""
    form = FORMS[problem.form]
    matrix = np.multiply(problem.square(), -problem.sign * form.pair, dtype=float)
    return matrix, -problem.sign * np.asarray(problem.linear, float) + form.site / form.pair * matrix.sum(1)


def _is_even(couplings: np.ndarray) -> bool:
    return bool(couplings[np.triu_indices(len(couplings), 1)].min() >= _EVENNESS * couplings.max())


def _disjoint_cliques(clashes: np.ndarray) -> list[np.ndarray]:
    """Greedily. It gives up once clearly more variables have been left out than grouped."""
    free, groups, left_out = np.ones(len(clashes), bool), [], 0
    for first in range(len(clashes)):
        if not free[first]:
            continue
        clique, rest = [first], np.flatnonzero(clashes[first] & free)
        while len(rest):
            among = clashes[np.ix_(rest, rest)]
            clique.append(rest[joining := among.sum(1).argmax()])
            rest = rest[among[joining]]
        if len(clique) >= max(_SMALLEST_GROUP, _LEAST_SHARE * clashes[first].sum()):
            groups.append(np.sort(clique))
            free[clique] = False
        elif clashes[first].any() and (left_out := left_out + 1) > _PATIENCE + (~free).sum():
            return []
    return groups


def _square(rows: list[np.ndarray], columns: list[np.ndarray]) -> np.ndarray | None:
    """The variables by row and column, if each row meets each column once."""
    size = len(rows)
    if len(columns) != size or any(len(line) != size for line in rows + columns):
        return None
    place, square = np.empty((2, size * size), int), np.full((size, size), -1)
    for axis, lines in enumerate((rows, columns)):
        place[axis, np.ravel(lines)] = np.repeat(np.arange(size), size)
    square[place[0], place[1]] = np.arange(size * size)
    return square if (square >= 0).all() else None


def _as_selection(problem: Quadratic, costs: np.ndarray, linear: np.ndarray) -> CountPenalty | None:
    """If every pair clashes, and more than a single one is best."""
    n = problem.n
    if np.count_nonzero(costs > 0) < n * (n - 1):
        return None
    apart = ~np.eye(n, dtype=bool)
    couplings = costs[apart]
    if not 1 < (ones := round(0.5 - linear.mean() / couplings.mean())) < n:
        return None
    # What all share is the same for every selection, and without it the costs fit in 32 bits.
    parts = np.where(apart, np.median(couplings) - costs, 0), np.median(linear) - linear
    matrix, own = (jnp.asarray(part.astype(np.float32)) for part in parts)
    bounds = np.array([ones, ones], np.int32)
    return CountPenalty(**problem.restating(), bounds=bounds, may_flip=False, matrix=matrix, linear=own)


def _as_assignment(problem: Quadratic, costs: np.ndarray, linear: np.ndarray, square: np.ndarray) -> Grouped:
    size, order = len(square), square.ravel()
    row, column = np.divmod(np.arange(size * size), size)
    matrix = np.where((row == row[:, None]) | (column == column[:, None]), 0, -costs[np.ix_(order, order)])
    # What a whole row or column shares is the same for every permutation, and would only cost precision.
    linear = -linear[square]
    linear = linear - linear[:, :1]
    linear = (linear - linear[:1]).ravel()
    precision = precision_of("the weights", matrix, linear)
    inner = Square(n=size, matrix=precision.stored(matrix), linear=precision.stored(linear))
    return _grouped(problem, inner, list(square))


def _as_categories(
    problem: Quadratic, costs: np.ndarray, linear: np.ndarray, groups: list[np.ndarray]
) -> Grouped | None:
    """A variable in no group makes one with a dummy, whose number is n."""
    n = problem.n
    groups = groups + [np.array([n, alone]) for alone in np.setdiff1d(np.arange(n), np.concatenate(groups))]
    owner, joined = _places(groups, n)[0], np.zeros((len(groups),) * 2, bool)
    for variable, row in enumerate(costs):
        joined[owner[variable], owner[row != 0]] = True
    if np.triu(joined, 1).sum() * max(map(len, groups)) > _MOST_LOOKUPS:
        return None
    costs, linear = np.pad(costs, (0, 1)), np.append(linear, 0)
    alike = defaultdict(list)
    for own, members in enumerate(groups):
        alike[len(members),].append(([own], linear[members] - linear[members[0]]))
    for first, second in np.argwhere(np.triu(joined, 1)):
        table = costs[np.ix_(groups[first], groups[second])]
        alike[table.shape].append(([int(first), int(second)], table.T.ravel()))
    variables, tables = ([np.array([term[k] for term in terms]) for terms in alike.values()] for k in range(2))
    space = Space([len(members) for members in groups])
    inner = from_tables(space, variables, [as_weights("the weights", table) for table in tables], "min", None)
    return _grouped(problem, inner, groups)


def _places(groups: list[np.ndarray], n: int) -> np.ndarray:
    """The group of each variable, and its place there."""
    places = np.empty((2, n + 1), np.int32)
    for own, members in enumerate(groups):
        places[0, members], places[1, members] = own, np.arange(len(members))
    return places[:, :n]


def _grouped(problem: Quadratic, inner: Problem, groups: list[np.ndarray]) -> Grouped:
    group, value = map(jnp.asarray, _places(groups, problem.n))
    return Grouped(**problem.restating(), inner=inner, group=group, value=value, sizes=tuple(map(len, groups)))
