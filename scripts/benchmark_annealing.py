"""Spin updates a second beside dwave-samplers, at the same temperatures. Pin it to one core with `taskset -c 0`."""

import time
from pathlib import Path

import dimod
import jax
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler
from scipy import stats
from suite import data_folder, print_header, print_row
from timing import seconds

import jbsa

GRAPHS = "G1", "G11", "G14", "G22", "G55"
SWEEPS = 1000
PEER_CHAINS = 32  # the peer runs its chains one after another, so its rate does not depend on their number


def compare(name: str, problem: jbsa.problems.Quadratic, chains: int = 256) -> float:
    weights = np.asarray(problem.couplings, float)
    model = dimod.BQM.from_numpy_vectors(np.zeros(problem.n), (*np.asarray(problem.pairs).T, weights), 0, dimod.SPIN)
    peer = SimulatedAnnealingSampler()
    beta_range = peer.sample(model, num_sweeps=1).info["beta_range"]
    began = time.process_time()
    reads = peer.sample(model, num_reads=PEER_CHAINS, num_sweeps=SWEEPS, beta_range=beta_range, seed=0)
    peer_rate = PEER_CHAINS * SWEEPS * problem.n / (time.process_time() - began)
    betas = 2 * np.geomspace(beta_range[0], beta_range[1], SWEEPS)

    def ours() -> jax.Array:
        return jbsa.anneal(jax.random.key(0), problem, num_chains=chains, betas=betas)[1]

    first, later = seconds(ours, 1, time.process_time), seconds(ours, 3, time.process_time)
    rate = chains * SWEEPS * problem.n / later
    cuts = (
        f"{c.mean():.1f} ± {c.std() / len(c) ** 0.5:.1f}" for c in (ours(), (weights.sum() - reads.record.energy) / 2)
    )
    print_row(
        name,
        chains,
        f"{rate / 1e6:,.0f}",
        f"{peer_rate / 1e6:.0f}",
        f"{rate / peer_rate:.1f}",
        *cuts,
        f"{first - later:.1f}",
    )
    return rate / peer_rate


def graph(name: str) -> jbsa.problems.Quadratic:
    return jbsa.read(Path(data_folder(), "instances", "gset", f"{name}.txt"))


def with_float_weights(problem: jbsa.problems.Quadratic) -> jbsa.problems.Quadratic:
    return jbsa.problems.maxcut(problem.n, problem.pairs, np.random.default_rng(0).normal(size=len(problem.pairs)))


if __name__ == "__main__":
    print_header(
        "Graph", "Chains", "M updates/s", "dwave-samplers", "Ratio", "Mean cut", "Their mean cut", "Compile, s"
    )
    whole = [compare(name, graph(name)) for name in GRAPHS]
    floats = [compare(f"{name}, float weights", with_float_weights(graph(name))) for name in GRAPHS]
    compare("complete, n = 500", with_float_weights(jbsa.problems.maxcut(500, np.stack(np.triu_indices(500, 1), 1))))
    for chains in 1, 8, 64:
        compare("G14", graph("G14"), chains)
    print(f"\nGeometric mean ratio: {stats.gmean(whole):.0f} on integer weights, {stats.gmean(floats):.0f} on floats")
