"""Markov chains and Bayesian evolutionary algorithms, as pure steps over any pytree of fixed shape.

A kernel is a pytree with `init(position, rng_key=None) -> state` and `step(rng_key, state) -> (state, info)`.
"""

from jbsa.chains.canonical import canonical_bea
from jbsa.chains.loop import run
from jbsa.chains.metropolis import metropolis_hastings, single_chain_bea
from jbsa.chains.multichain import multi_chain_bea
from jbsa.chains.particles import particle_filter
from jbsa.chains.priors import Prior, bernoulli_prior, custom_prior, fit_independent, joint_prior, normal_prior
from jbsa.chains.proposals import (
    Proposal,
    custom_proposal,
    flip,
    from_prior,
    hyperedge_flip,
    mixture,
    random_walk,
    swap,
)
from jbsa.chains.tempering import parallel_tempering

__all__ = [
    "Prior",
    "Proposal",
    "bernoulli_prior",
    "canonical_bea",
    "custom_prior",
    "custom_proposal",
    "fit_independent",
    "flip",
    "from_prior",
    "hyperedge_flip",
    "joint_prior",
    "metropolis_hastings",
    "mixture",
    "multi_chain_bea",
    "normal_prior",
    "parallel_tempering",
    "particle_filter",
    "random_walk",
    "run",
    "single_chain_bea",
    "swap",
]
