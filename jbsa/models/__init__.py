"""Models of an objective: a Gaussian process, and a sparse sum of hyperedges."""
