"""Many Metropolis chains on a known hypergraph, by incremental updates. For optimising: it is not an exact sampler."""
