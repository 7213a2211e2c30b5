"""`maximize` and `minimize` inside the user's jit, vmap, scan or grad."""

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.api.request import HostOptions, Request
from jbsa.core.pytrees import lenient
from jbsa.drivers.limits import Stop
from jbsa.drivers.pure_run import pure_run
from jbsa.drivers.result import Result, TracedRun
from jbsa.drivers.runs import seed_keys
from jbsa.search import racing

_REMEDIES = {
    "checkpoint": "save the result's arrays after the call",
    "callback": "read result.history after the call",
    "max_seconds": "limit the search with max_evaluations",
    "jit": "write the function with jax.numpy",
    "progress": "leave it out",
    "shard_population": "shard your own program",
    "where": "state the rule as violation",
    "candidates": "state the rule as violation",
}


def refuse_host_options(options: HostOptions, max_evaluations: int | None) -> None:
    for name, remedy in _REMEDIES.items():
        value = getattr(options, name)
        if not value if name == "jit" else value is not None and value is not False:
            option = "jit=False" if name == "jit" else name
            raise ValueError(f"{option} needs the host, so it cannot be traced: {remedy}, or call outside jit and vmap")
    if max_evaluations is None:
        raise ValueError("a traced search needs a static max_evaluations, which fixes the size of its history")


@lenient
def search(request: Request) -> Result:
    algorithm, objective = request.algorithm, request.objective

    def one(key: Array) -> Result:
        ended = pure_run(key, algorithm, objective, request.limits, None, None, request.observed, request.data)
        state, stop = ended.state, ended.stop
        feasible, value = state.best_outcome.is_feasible, state.best_value
        if jnp.issubdtype(value.dtype, jnp.floating):
            value = request.value_at(state.best_x) if request.rounds else value
            value = jnp.where(state.best_outcome.is_valid, value, jnp.nan)
        return Result(
            x=algorithm.variables.traced_form(state.best_x),
            fun=value,
            stderr=jnp.zeros(()) if state.race is None else jnp.ldexp(*racing.standard_error(state.race, jnp)),
            feasible=feasible,
            violation=state.best_outcome.violation,
            nfev=state.evaluations,
            ninvalid=state.invalid,
            nit=state.generation,
            success=feasible & ((stop == Stop.TARGET) | (not request.needs_target)),
            proven=jnp.zeros((), bool),
            sense=objective.sense,
            _stop=stop,
            _traced=jax.tree.map(jnp.asarray, TracedRun(algorithm, request.observed, ended)),
        )

    keys = seed_keys(request.key, request.num_seeds or 1)
    return one(keys[0]) if request.num_seeds is None else jax.vmap(one)(keys)
