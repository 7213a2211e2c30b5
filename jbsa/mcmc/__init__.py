"""Markov chains: kernels, proposals, sweeps and diagnostics."""
