"""Sampling beside its peers, and against exact answers. Pin it to one core with `taskset -c 0`.

Rates are effective samples of the value a CPU second, with warm-up and without compiling.
"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import networkx
import numpy as np
from scipy.special import logsumexp, softmax
from suite import data_folder, print_header, print_row

import jbsa
from jbsa.mcmc import diagnostics

CHAINS, WARMUP, DRAWS = 16, 500, 4000


def rate(values_of: Callable[[int], Any]) -> tuple[float, str]:
    """Of a function from a seed to (chain, draw) values; and their mean with its standard error."""
    values_of(0)
    began = time.process_time()
    draws = values_of(1)
    seconds, values = time.process_time() - began, np.asarray(draws, float)
    size = diagnostics.ess(values[..., None])[0]
    return size / seconds, f"{values.mean():.2f} ± {values.std() / size**0.5:.2f}"


def compare(name: str, ours: Callable[[int], Any], peer: str, theirs: Callable[[int], Any]) -> None:
    (own, mean), (other, their_mean) = rate(ours), rate(theirs)
    print_row(name, f"{own:,.0f}", peer, f"{other:,.0f}", f"{own / other:.1f}", mean, their_mean)


def sampled(fun: Any, n: int, **options: Any) -> Callable[[int], Any]:
    return lambda seed: jbsa.sample(fun, n, seed=seed, num_warmup=WARMUP, num_draws=DRAWS, **options).values


def block_gibbs(problem: Any, beta: float) -> Callable[[int], Any]:
    """thrml's sampler of `exp(-beta * energy)`. Evaluating its draws is not timed against it."""
    import thrml
    from thrml.models import IsingEBM, IsingSamplingProgram

    pairs, nodes = np.asarray(problem.pairs), [thrml.SpinNode() for _ in range(problem.n)]
    weights = -jnp.asarray(problem.couplings, float)
    model = IsingEBM(nodes, [(nodes[i], nodes[j]) for i, j in pairs], jnp.zeros(problem.n), weights, jnp.asarray(beta))
    graph = networkx.empty_graph(problem.n)
    graph.add_edges_from(pairs.tolist())
    colours = networkx.greedy_color(graph, "DSATUR")
    blocks = [thrml.Block([nodes[v] for v in colours if colours[v] == c]) for c in set(colours.values())]
    program, schedule = IsingSamplingProgram(model, blocks, []), thrml.SamplingSchedule(WARMUP, DRAWS, 1)

    @jax.jit
    @jax.vmap
    def chain(key: jax.Array) -> jax.Array:
        key, *keys = jax.random.split(key, len(blocks) + 1)
        start = [jax.random.bernoulli(own, 0.5, (len(block),)) for own, block in zip(keys, blocks, strict=True)]
        return thrml.sample_states(key, program, schedule, start, [], [thrml.Block(nodes)])[0]

    class Draws:
        def __init__(self, seed: int) -> None:
            self.x = chain(jax.random.split(jax.random.key(seed), CHAINS)).block_until_ready()

        def __array__(self, *_: Any, **__: Any) -> np.ndarray:
            return np.asarray(jax.lax.map(problem, self.x.swapaxes(0, 1))).T.astype(float)

    return Draws


def langevin(fun: Any, n: int) -> Callable[[int], Any]:
    """Zhang, Liu and Liu's discrete Metropolis-adjusted Langevin algorithm, with its step size tuned in warm-up."""

    def look(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        values, slopes = jax.vmap(jax.value_and_grad(fun))(x)
        return values, slopes * (0.5 - x)

    def step(carry: Any, inputs: Any) -> tuple[Any, jax.Array]:
        (x, values, halves, cost), (key, tuning) = carry, inputs
        flip_key, accept_key = jax.random.split(key)
        flips = jax.random.bernoulli(flip_key, jax.nn.sigmoid(halves - cost))
        moved = abs(x - flips)
        new_values, new_halves = look(moved)
        forth, back = ((flips * part - jax.nn.softplus(part - cost)).sum(1) for part in (halves, new_halves))
        taken = jax.random.exponential(accept_key, (CHAINS,)) > values - new_values + forth - back
        x, halves = (jnp.where(taken[:, None], new, old) for new, old in ((moved, x), (new_halves, halves)))
        values = jnp.where(taken, new_values, values)
        return (x, values, halves, cost + tuning * (0.574 - taken.mean())), values

    @jax.jit
    def chains(seed: int) -> jax.Array:
        keys = jax.random.split(jax.random.key(seed), 1 + WARMUP + DRAWS)
        x, tuning = jax.random.bernoulli(keys[0], 0.5, (CHAINS, n)) * 1.0, 0.1 * (jnp.arange(WARMUP + DRAWS) < WARMUP)
        return jax.lax.scan(step, (x, *look(x), 2.0), (keys[1:], tuning))[1][WARMUP:].T

    return lambda seed: chains(seed).block_until_ready()


def torus(side: int, couplings: Any) -> Any:
    return jbsa.problems.ising(side**2, jbsa.problems.spin_glass(side**2).pairs, np.resize(couplings, 2 * side**2))


def machine(n: int, hidden: int, scale: float) -> Callable[[jax.Array], jax.Array]:
    """A restricted Boltzmann machine with its hidden units summed out."""
    rng = np.random.default_rng(n)
    weights, fields = jnp.asarray(scale * rng.normal(size=(n, hidden))), jnp.asarray(rng.normal(size=n) / 2)
    return lambda x: x @ fields + jax.nn.softplus((x - 0.5) @ weights).sum()


def speeds() -> None:
    print_header("Law", "ESS/s", "Peer", "Its ESS/s", "Ratio", "Mean value", "Its mean value")
    laws = {"30 x 30 Ising torus, beta 0.4": (torus(30, -1), 0.4)}
    for name, beta in ("G14", 0.2), ("G22", 0.15), ("G55", 0.3):
        graph = jbsa.read(Path(data_folder(), "instances", "gset", f"{name}.txt"))
        laws[f"{name} as spins, beta {beta}"] = jbsa.problems.ising(graph.n, graph.pairs, graph.couplings), beta
    for name, (problem, beta) in laws.items():
        compare(name, sampled(problem, problem.n, beta=beta), "thrml", block_gibbs(problem, beta))
    for n, hidden, scale in (256, 64, 0.2), (400, 100, 0.3):
        fun = machine(n, hidden, scale)
        compare(f"RBM, {n} bits", sampled(fun, n), "Langevin", langevin(fun, n))


def log_evidence(x: jax.Array, columns: jax.Array, y: jax.Array) -> jax.Array:
    """Of a regression with unit normal weights and noise, under a prior that expects five predictors."""
    factor = jnp.linalg.cholesky(jnp.eye(len(y)) + (columns * x) @ columns.T)
    whitened = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
    return x.sum() * np.log(5 / len(x)) - jnp.log(factor.diagonal()).sum() - whitened @ whitened / 2


def gibbs_inclusion(columns: np.ndarray, y: np.ndarray, rounds: int = 100_000) -> np.ndarray:
    """A long reference run of a chain that knows the model: it computes every flip's odds and jumps by them."""
    rng, x = np.random.default_rng(0), np.zeros(columns.shape[1], bool)
    total, seen, gram, pulls = 0.0, np.zeros(len(x)), columns.T @ columns, y @ columns

    @functools.cache
    def rates_at(chosen: tuple[int, ...]) -> np.ndarray:
        cross, sign = gram[list(chosen)], np.where(x, -1, 1)
        solved = np.linalg.solve(np.eye(len(chosen)) + cross[:, list(chosen)], cross)
        size, pull = 1 + sign * (gram.diagonal() - (cross * solved).sum(0)), pulls - pulls[list(chosen)] @ solved
        return np.exp(np.minimum(sign * (np.log(5 / len(x)) + pull**2 / size / 2) - np.log(size) / 2, 0))

    for turn in range(rounds):
        rates = rates_at(tuple(np.flatnonzero(x).tolist()))
        stay = (turn > rounds // 10) / rates.sum()
        total, seen = total + stay, seen + stay * x
        x[rng.choice(len(x), p=rates / rates.sum())] ^= True
    return seen / total


def timed(call: Callable[[], Any]) -> tuple[Any, str]:
    began = time.process_time()
    return jax.block_until_ready(call()), f"{time.process_time() - began:.0f}"


def defaults() -> None:
    print_header("Default call", "Method", "Thin", "Mixed", "Worst error of a marginal", "CPU s")

    def report(name: str, call: Callable[[], jbsa.Samples], truth: np.ndarray) -> None:
        samples, seconds = timed(call)
        print_row(
            name, samples.method, samples.thin, samples.mixed, f"{abs(samples.marginals - truth).max():.3f}", seconds
        )

    def trap(x: jax.Array) -> jax.Array:
        return jnp.where(x.all(), 21.0, 16.0 - x.sum())

    every = np.array(list(itertools.product([False, True], repeat=16)))
    report("16-bit trap", lambda: jbsa.sample(trap, 16), softmax(np.asarray(jax.vmap(trap)(every), float)) @ every)
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(100, 1000))
    columns[:, 1::2] = 0.8 * columns[:, ::2] + 0.6 * columns[:, 1::2]
    y = columns[:, :60:10] @ [1.2, -1, 0.8, 0.5, -0.45, 0.4] + rng.normal(size=100)
    args = jnp.asarray(columns), jnp.asarray(y)
    report(
        "1,000 predictors, 100 rows", lambda: jbsa.sample(log_evidence, 1000, args=args), gibbs_inclusion(columns, y)
    )


def partitions() -> None:
    print_header("log_partition", "Estimate", "Standard error", "Exact", "CPU s")
    couplings = np.random.default_rng(0).normal(size=59)
    chain = jbsa.problems.ising(60, np.c_[:59, 1:60], couplings)
    small = torus(4, np.random.default_rng(1).choice([-1, 1], 32))
    energies = small(np.array(list(itertools.product([False, True], repeat=16))))
    exact = np.log(2) + np.log(2 * np.cosh(couplings)).sum(), logsumexp(-np.asarray(energies, float))
    for name, problem, truth in zip(("60-spin chain", "4 x 4 torus"), (chain, small), exact, strict=True):
        (estimate, error), seconds = timed(functools.partial(jbsa.log_partition, jax.random.key(0), problem))
        print_row(name, f"{estimate:.3f}", f"{error:.3f}", f"{truth:.3f}", seconds)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (speeds, defaults, partitions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; all by default")
    for name in parser.parse_args().tables or tables:
        tables[name]()
        print()
