"""What a learned hypergraph, or a list of groups of variables, tells a new run."""

import itertools
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from jbsa.core.types import AnyArray, stand_in
from jbsa.models.hyperedges.design import CHUNK
from jbsa.models.hyperedges.terms import MAX_ORDER, Terms
from jbsa.models.hypergraph import Hypergraph, Span
from jbsa.space.domain import Domain
from jbsa.space.space import Space
from jbsa.space.splits import Splits

Term = tuple[tuple[int, ...], bool]  # answers, and whether they are a hyperedge with values
Groups = Iterable[Iterable[Hashable]]  # of variables, by name


class Guess(NamedTuple):
    """A model that was not fitted here: terms, and the weights of their signs."""

    terms: Terms
    weights: AnyArray


class Knowledge(NamedTuple):
    """A user's prior, in the terms of the hyperedge model.

    Attributes:
        terms: Those of two or more splits, to begin with.
        links: A Boolean matrix of the pairs of columns that are expected to interact.
        guess: A model whose optimum is worth trying at once; or None.
    """

    terms: Terms
    links: AnyArray
    guess: Guess | None


def knowledge_of(prior: Hypergraph | Groups | None, space: Space, domain: Domain) -> Knowledge | None:
    if prior is None:
        return None
    splits = by_variable(domain.required_splits(), domain)
    guess, terms = None, []
    if isinstance(prior, Hypergraph):
        check_fits("prior", prior, space)
        prior = prior.expanded()
        groups = [[v for v, _, _ in edge] for edge in prior.factors]
        signs = _signs(prior, space, splits)
        terms = list(signs)
        rises = (prior.sense == "max") != (prior.link == "-exp")
        if terms:
            guess = _scaled(splits, signs)[0]
            guess = guess if rises else guess._replace(weights=-guess.weights)
    else:
        try:
            named = [list(group) for group in prior]
        except TypeError:
            raise TypeError(f"prior must be a Hypergraph or a list of groups of variables, not {prior!r:.80}") from None
        groups = [sorted({space.index_of(name, "a variable of prior") for name in group}) for group in named]
        of_bits = [group for group in groups if len(group) <= MAX_ORDER and (space.sizes[group] == 2).all()]
        terms = list({term: 0 for group in of_bits for term, _ in _as_terms(space, splits, [(v, 1, 1) for v in group])})
    links = np.zeros((domain.width, domain.width), bool)
    column_of = np.argsort(domain.variables)
    for group in groups:
        links[np.ix_(column_of[group], column_of[group])] = True
    return Knowledge(_listed(splits, [term for term in terms if len(term[0]) > 1]), links, guess)


def by_variable(splits: Splits, domain: Domain) -> Splits:
    """The splits with each one's `column` replaced by the place of its variable in the user's space."""
    return splits._replace(column=domain.variables[splits.column])


def check_fits(name: str, graph: Hypergraph, space: Space) -> None:
    if graph.n != space.n:
        raise ValueError(f"{name} is a hypergraph of {graph.n} variables, but n is {space.n}")
    if not graph.space.has_shape_of(space):
        raise ValueError(f"{name} was fitted on {graph.space}, which is not this space")


def guess_of(graph: Hypergraph | None, space: Space, domain: Domain) -> tuple[Guess, float]:
    """The sum of a graph's hyperedges, over the size of its largest weight; and that size."""
    splits = by_variable(domain.required_splits(), domain)
    return _scaled(splits, {} if graph is None else _signs(graph.expanded(), space, splits))


def _scaled(splits: Splits, signs: dict[Term, float]) -> tuple[Guess, float]:
    terms = _listed(splits, list(signs))
    weights = np.array(list(signs.values()))
    size = abs(weights).max(initial=1e-300)
    return Guess(terms, np.pad(weights / size, (0, terms.size - len(signs))).astype(np.float32)), size


def _signs(expanded: Hypergraph, space: Space, splits: Splits) -> dict[Term, float]:
    signs: dict[Term, float] = {}
    for edge, weight in zip(expanded.factors, np.asarray(expanded.weights).tolist(), strict=False):
        for term, factor in _as_terms(space, splits, edge):
            signs[term] = signs.get(term, 0) + factor * weight
    return signs


def _as_terms(space: Space, splits: Splits, edge: Iterable[Span]) -> list[tuple[Term, float]]:
    """A product of factors as a sum of signs, up to a constant."""
    spins: list[int] = []
    others: list[int] = []
    for v, low, high in edge:
        yes = (splits.column == v) & (splits.low == low) & (splits.high == high)
        (spins if space.sizes[v] == 2 else others).append(2 * int(yes.argmax()) + 1)
    if not others:
        return [((tuple(spins), False), 1.0)]
    choices = itertools.product((0, 1), repeat=len(spins))
    return [
        (((*others, *(a - no for a, no in zip(spins, noes, strict=True))), True), (-1) ** sum(noes) / 2)
        for noes in choices
    ]


def _listed(splits: Splits, terms: list[Term]) -> Terms:
    size = CHUNK << (max(len(terms) - 1, 0) // CHUNK).bit_length()
    answers = np.full((size, MAX_ORDER), 2 * splits.size, np.int32)
    has_values = np.zeros(size, bool)
    for row, term in enumerate(terms):
        answers[row, : len(term[0])], has_values[row] = term
    return Terms(stand_in(answers), stand_in(has_values))
