"""A Bayesian model of an objective: a sparse sum of weighted spin products, one for each hyperedge."""
