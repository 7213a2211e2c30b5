"""The annealer as a dimod sampler, with the keywords of dwave-samplers' `SimulatedAnnealingSampler`."""

import dataclasses
import math
import secrets
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jbsa.api.anneal import checked_betas, final_states
from jbsa.core import checks, platform
from jbsa.core.extras import require
from jbsa.mcmc.rules import WINDOW, Lazy, Rule, heat_bath, metropolis
from jbsa.problems.base import Problem
from jbsa.problems.exact import as_weights
from jbsa.problems.quadratic import DENSE_SHARE, from_entries
from jbsa.search.annealing import default_knots
from jbsa.space.block import size_class

dimod = require("dimod", "dimod")

_PARAMETERS = """num_reads num_sweeps num_sweeps_per_beta beta_range beta_schedule_type beta_schedule betas seed
initial_states initial_states_generator interrupt_function randomize_order proposal_acceptance_criteria"""
_SPACINGS: dict[str, Any] = {"linear": np.linspace, "geometric": np.geomspace, "custom": None}
_RULES: dict[str, Rule] = {"metropolis": metropolis, "gibbs": heat_bath}
_PASSES = 16  # that stand for one sweep in random order


class AnnealingSampler(dimod.Sampler, dimod.Initialized):  # type: ignore[name-defined]
    """Has `sample`, `sample_qubo` and `sample_ising`, with any labels. dimod computes the energies, offsets included.

    >>> best = AnnealingSampler().sample_qubo({("a", "a"): -1, ("a", "b"): 3, ("b", "b"): -2}, seed=0).first
    >>> int(best.sample["b"]), float(best.energy)
    (1, -2.0)
    """

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: ["beta_schedule_options"] * (name == "beta_schedule_type") for name in _PARAMETERS.split()}

    @property
    def properties(self) -> dict[str, Any]:
        return {"beta_schedule_options": tuple(_SPACINGS)}

    def sample(
        self,
        bqm: Any,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        num_sweeps_per_beta: int = 1,
        beta_range: Any = None,
        beta_schedule_type: str = "geometric",
        beta_schedule: Any = None,
        betas: Any = None,
        seed: int | None = None,
        initial_states: Any = None,
        initial_states_generator: str = "random",
        interrupt_function: Callable[[], Any] | None = None,
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
        **kwargs: Any,
    ) -> Any:
        """The final states of independent chains. Each beta stands for the density `exp(-beta * energy)`.

        Args:
            bqm: The model.
            num_reads: By default one for each initial state, or else 64.
            num_sweeps: By default 1,000, or what a custom schedule comes to. 0 returns the initial states.
            num_sweeps_per_beta: How long each beta is held.
            beta_range: The first beta and the last. By default they come from the model.
            beta_schedule_type: "geometric", "linear", or "custom" for `beta_schedule`.
            beta_schedule: The betas in turn.
            betas: Short for a custom `beta_schedule`.
            seed: By default a random one.
            initial_states: Anything that `dimod.as_samples` takes.
            initial_states_generator: For reads without an initial state: "random", "tile", or "none" to refuse.
            interrupt_function: Called after each read; true, or an error, ends the reads. They run 64 at a time.
            randomize_order: Offer moves at random times, one a variable and sweep on average. It is 16 times slower.
            proposal_acceptance_criteria: "Metropolis" or "Gibbs".
        """
        began = time.perf_counter_ns()
        self.remove_unknown_kwargs(**kwargs)
        if betas is not None:
            beta_schedule_type, beta_schedule = "custom", betas
        schedule = _Schedule.of(beta_schedule_type, beta_range, beta_schedule, num_sweeps, num_sweeps_per_beta)
        rule = _RULES[checks.one_of("proposal_acceptance_criteria", str(proposal_acceptance_criteria).lower(), _RULES)]
        if interrupt_function:
            checks.function("interrupt_function", interrupt_function)
        key = checks.prng_key("seed", secrets.randbits(64) if seed is None else seed)
        labels, starts = list(bqm.variables), None
        count = checks.whole("num_reads", 64 if num_reads is None else num_reads)
        if initial_states is not None or initial_states_generator != "random" or not schedule.sweeps or not labels:
            wanted = None if num_reads is None and initial_states is not None else count
            own_seed = int(np.bitwise_xor.reduce(np.asarray(jax.random.key_data(key))))
            given = self.parse_initial_states(bqm, initial_states, initial_states_generator, wanted, own_seed)
            labels, starts = list(given.initial_states.variables), given.initial_states.record.sample > 0
            count = given.num_reads

        problem, scale = _problem_of(bqm, labels)
        knots = None if schedule.ends is not None else default_knots(problem)
        ends = schedule.ends or np.exp(-np.asarray(knots, float)[[0, -1]] - math.log(scale)).tolist()
        passes, plain = _PASSES if randomize_order else 1, rule is metropolis and not randomize_order
        ladder = None if plain and schedule.is_default else np.repeat(schedule.betas(ends) * scale, passes)

        def read(first: int, count: int) -> np.ndarray:
            x: Any = (
                None
                if starts is None
                else np.pad(starts[first : first + count], [(0, 0), (0, problem.n - len(labels))])
            )
            if schedule.sweeps and labels:
                moves, own_key = Lazy(rule, passes) if randomize_order else rule, jax.random.fold_in(key, first)
                x = final_states(own_key, problem, count, schedule.sweeps * passes, ladder, x, None, moves, knots)[0]
            return np.asarray(x, np.int8)[:, : len(labels)]

        prepared = time.perf_counter_ns()
        x = _until_interrupted(read, count, interrupt_function) if interrupt_function else read(0, count)
        sampled = time.perf_counter_ns()
        found = dimod.SampleSet.from_samples_bqm((2 * x - 1 if bqm.vartype is dimod.SPIN else x, labels), bqm)
        spans = np.diff([began, prepared, sampled, time.perf_counter_ns()]).tolist()
        found.info.update(
            beta_range=ends if beta_range is None else beta_range,
            beta_schedule_type=beta_schedule_type,
            timing=dict(zip(("preprocessing_ns", "sampling_ns", "postprocessing_ns"), spans, strict=True)),
        )
        return found


@dataclasses.dataclass(frozen=True)
class _Schedule:
    kind: str
    ends: list[float] | None
    custom: np.ndarray | None
    sweeps: int
    held: int

    @classmethod
    def of(cls, kind: str, ends: Any, custom: Any, sweeps: int | None, held: int) -> "_Schedule":
        checks.one_of("beta_schedule_type", kind, _SPACINGS)
        held = checks.whole("num_sweeps_per_beta", held)
        sweeps = None if sweeps is None else checks.whole("num_sweeps", sweeps, 0, 2**31 // _PASSES - 1)
        if (kind == "custom") != (custom is not None):
            raise ValueError('beta_schedule and beta_schedule_type="custom" go together')
        if ends is not None:
            if len(ends) != 2 or not (min(ends) > 0 if kind == "geometric" else min(ends) >= 0):
                raise ValueError(f"beta_range must be two positive numbers, or zero unless geometric, not {ends!r}")
            ends = [float(end) for end in ends]
        if custom is not None:
            custom = checked_betas(custom, None)
            if ends not in (None, custom[[0, -1]].tolist()) or sweeps not in (None, len(custom) * held):
                raise ValueError("beta_range and num_sweeps must agree with a custom schedule, or be left out")
            return cls(kind, custom[[0, -1]].tolist(), custom, len(custom) * held, held)
        sweeps = 1000 if sweeps is None else sweeps
        if sweeps % held:
            raise ValueError(f"num_sweeps must be a multiple of num_sweeps_per_beta, which {sweeps} is not of {held}")
        return cls(kind, ends, None, sweeps, held)

    @property
    def is_default(self) -> bool:
        return self.kind == "geometric" and self.ends is None and self.held == 1

    def betas(self, ends: list[float]) -> np.ndarray:
        """One for each sweep. They are spaced from the end, so that a single one is the last."""
        steps = self.sweeps // self.held
        return np.repeat(
            _SPACINGS[self.kind](*ends[::-1], steps)[::-1] if self.custom is None else self.custom, self.held
        )


def _until_interrupted(read: Callable[[int, int], np.ndarray], count: int, interrupt: Callable[[], Any]) -> np.ndarray:
    rows = []
    for first in range(0, count, WINDOW):
        for row in read(first, min(WINDOW, count - first)):
            rows.append(row)
            if _says_stop(interrupt):
                return np.array(rows)
    return np.array(rows)


def _says_stop(interrupt: Callable[[], Any]) -> bool:
    """One that fails stops the reads and loses none, as in dwave-samplers."""
    try:
        return bool(interrupt())
    except Exception as error:
        warnings.warn(f"interrupt_function raised {error!r}, so the reads so far are returned", stacklevel=4)
        return True


def _problem_of(bqm: Any, labels: list[Any]) -> tuple[Problem, float]:
    """With idle variables after the model's own; and what its biases were divided by."""
    linear, (rows, columns, couplings), _ = dimod.BinaryQuadraticModel(bqm, dtype=float).to_numpy_vectors(labels)
    # Only ratios matter to the search, and a power of two rounds nothing.
    total = abs(linear).sum() + abs(couplings).sum()
    scale = 2.0 ** (math.frexp(total)[1] - 1) if total > 2**60 or 0 < total < 1e-20 else 1
    n = _padded_size(len(labels))
    pairs = _with_idle_pairs(np.sort(np.stack([rows, columns], 1).astype(np.int64), 1), n)
    couplings, linear = (
        as_weights("biases", np.pad(part / scale, (0, size - len(part))))
        for part, size in ((couplings, len(pairs)), (linear, n))
    )
    form = "spin" if bqm.vartype is dimod.SPIN else "binary"
    return from_entries("biases", form, n, pairs, couplings, linear, sense="min"), scale


def _padded_size(size: int) -> int:
    """Models of one class share a compiled program. An accelerator compiles for the wiring in any case."""
    return max(size, 1) if platform.on_accelerator() else size_class(max(size, 1))


def _with_idle_pairs(pairs: np.ndarray, n: int) -> np.ndarray:
    spare = _padded_size(len(pairs)) - len(pairs)
    if 2 * len(pairs) > DENSE_SHARE * n * n:
        return pairs
    drawn = np.unique(np.sort(np.random.default_rng(0).integers(n, size=(4 * spare + 64, 2)), 1), axis=0)
    new = drawn[(drawn[:, 0] < drawn[:, 1]) & ~np.isin(drawn @ [n, 1], pairs @ [n, 1])]
    return np.concatenate([pairs, np.random.default_rng(0).permutation(new)[:spare]])
