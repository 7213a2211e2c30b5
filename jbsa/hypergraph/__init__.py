"""Random hypergraphs over bit strings, as pure functions."""

from jbsa.hypergraph.children import allot, posterior, sample_children
from jbsa.hypergraph.edges import Hyperedges, extend_hyperedges, log_probability, multiplicities, random_hyperedges
from jbsa.hypergraph.matching import likelihood, match

__all__ = [
    "Hyperedges",
    "allot",
    "extend_hyperedges",
    "likelihood",
    "log_probability",
    "match",
    "multiplicities",
    "posterior",
    "random_hyperedges",
    "sample_children",
]
