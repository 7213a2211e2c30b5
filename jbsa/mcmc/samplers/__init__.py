"""The kernels behind `sample`. Each advances a batch of chains on a `Density`, whose values are exact outcomes."""
