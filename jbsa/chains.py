"""Markov chains and Bayesian evolutionary algorithms, as pure steps over any pytree of fixed shape.

A kernel is a pytree with `init(position, rng_key=None) -> state` and `step(rng_key, state) -> (state, info)`.
"""

from jbsa.mcmc.bea.canonical import canonical_bea
from jbsa.mcmc.bea.multichain import multi_chain_bea
from jbsa.mcmc.bea.particles import particle_filter
from jbsa.mcmc.loop import run
from jbsa.mcmc.metropolis import metropolis_hastings, single_chain_bea
from jbsa.mcmc.priors import Prior, bernoulli_prior, custom_prior, fit_independent, joint_prior, normal_prior
from jbsa.mcmc.proposals import (
    Proposal,
    custom_proposal,
    flip,
    from_prior,
    hyperedge_flip,
    mixture,
    random_walk,
    swap,
)
from jbsa.mcmc.tempering import parallel_tempering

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
