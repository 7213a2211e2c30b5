import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa
from jbsa import problems
from jbsa.core.pytrees import take

KEY = jax.random.key(0)
TRAP = problems.shuffled(problems.trap(45))


@pytest.mark.parametrize(("name", "median"), [("trap5:45", 15_000), ("deceptive3:90", 12_000), ("hiff:64", 15_000)])
def test_it_solves_shuffled_deceptive_problems(name, median):
    result = jbsa.solve(problems.shuffled(problems.named(name), 1), method="mixing", num_seeds=10)
    assert (result.reason == "target").all()
    assert np.median(result.nfev) <= median


def test_it_only_compares():
    plain, _ = jbsa.run(KEY, jbsa.mixing_bsa(45), TRAP, 200)
    warped, _ = jbsa.run(KEY, jbsa.mixing_bsa(45), lambda x: jnp.exp(TRAP(x) - 20.0), 200)
    np.testing.assert_array_equal(plain.search.population.x, warped.search.population.x)


def test_a_lane_of_vmap_and_a_continued_run_equal_the_lone_run():
    keys, algorithm = jax.random.split(KEY, 3), jbsa.mixing_bsa(45)
    lanes, _ = jax.vmap(lambda key: jbsa.run(key, algorithm, TRAP, 400))(keys)
    half, _ = jbsa.run(keys[1], algorithm, TRAP, 200)
    whole, _ = jbsa.run(keys[1], algorithm, TRAP, 200, state=half)
    chex.assert_trees_all_equal(whole, take(lanes, 1))
    assert whole.search.words > 1  # it has restarted


def test_the_capacity_grows_without_changing_the_run():
    small, large = (
        jbsa.solve(TRAP, method=jbsa.mixing_bsa(45, capacity=size), target=46, max_evaluations=20_000)
        for size in (32, 256)
    )
    assert small.state.search.words == 5
    np.testing.assert_array_equal(small.state.search.population.x[:5], large.state.search.population.x[:5])


def test_climbers_go_on_past_one_pass_only_where_it_pays():
    def second_passes(problem):
        state, _ = jbsa.run(KEY, jbsa.mixing_bsa(64, population_size=256), problem, 700)
        return state.search.climb.retests / state.search.climbed

    assert second_passes(problems.spin_glass(64)) > 10 * second_passes(problems.trap(64, 4))
