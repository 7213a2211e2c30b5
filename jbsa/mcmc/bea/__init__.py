"""The second paper's Bayesian evolutionary algorithms that keep a population."""
