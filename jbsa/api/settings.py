"""From a user's `method` and options to an algorithm."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jbsa.api.run import prepared
from jbsa.core import checks
from jbsa.search.algorithm import Algorithm
from jbsa.search.default import AutoBSA, auto_bsa, checked_batch_size, learning_bsa
from jbsa.search.mixing import mixing_bsa
from jbsa.search.paper import paper_bsa
from jbsa.space.space import Space

METHODS: dict[str, Callable[[Space], Algorithm]] = {
    "auto": auto_bsa,
    "learning": learning_bsa,
    "mixing": mixing_bsa,
    "paper": paper_bsa,
}


def algorithm_of(
    method: str | Algorithm, space: Space, num_ones: Any, noisy: bool, batch_size: int | None
) -> Algorithm:
    if not isinstance(method, Algorithm):
        if isinstance(method, str) and method == "anneal":
            raise ValueError('method "anneal" reads the terms of a Problem; use jbsa.solve(problem)')
        method = METHODS[checks.one_of("method", method, METHODS)](space)
    if method.n != space.n:
        raise ValueError(f"method was built for {method.n} variables, but n is {space.n}")
    if method.variables != space:
        if not method.variables.has_shape_of(space):
            raise ValueError(f"method was built for {method.variables}, not for {space}")
        method = dataclasses.replace(method, space=None if space.form == "bits" else space)
    if batch_size is not None:
        if not isinstance(method, AutoBSA):
            raise ValueError('batch_size needs method "auto" or "learning"; the others have populations of their own')
        method = dataclasses.replace(method, fixed_batch=checked_batch_size("batch_size", batch_size, method.domain))
    return prepared(method, num_ones, noisy)
