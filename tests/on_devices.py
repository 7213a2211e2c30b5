"""Print checksums of a few calls as JSON. Arguments: devices a process, then port and process id for two hosts."""

import json
import sys
import zlib

import jax
import numpy as np

import jbsa


def results():
    problem, calls = jbsa.problems.shuffled(jbsa.problems.trap(30)), []
    seeds = jbsa.solve(problem, method="mixing", num_seeds=6, max_evaluations=10**9, max_seconds=1e4, progress=True)
    # Neither the seeds, the rows nor the chains divide evenly among four devices.
    rows = jbsa.solve(
        problem, method=jbsa.paper_bsa(30, population_size=50), shard_population=True, max_evaluations=300
    )
    for result in seeds, rows:
        calls += [result.x, result.nfev, result.history.best_value]
    calls += jbsa.anneal(jax.random.key(0), jbsa.problems.spin_glass(64), num_chains=131, num_sweeps=20)
    calls.append(jbsa.sample(problem, 30, method="metropolis", num_chains=5, num_draws=3, num_warmup=2).draws)
    return [zlib.crc32(np.asarray(array).tobytes()) for array in calls]


if __name__ == "__main__":
    devices, *cluster = map(int, sys.argv[1:])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            coordinator_address=address,
            coordinator_bind_address=address,
            num_processes=2,
            process_id=cluster[1],
            cluster_detection_method="deactivate",
        )
    print(json.dumps([jax.device_count(), results()]))
