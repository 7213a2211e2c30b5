"""The linear algebra that both models use."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import linalg


def dot(a: Array, b: Array) -> Array:
    """A matrix product at full precision, which GPUs and TPUs do not use by default."""
    return jnp.matmul(a, b, precision="highest")


def inverse_cholesky(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor, which whitens vectors that have this covariance."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return linalg.solve_triangular(factor, jnp.eye(len(matrix), dtype=jnp.float32), lower=True)
