import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa
from jbsa import problems

TRAP = problems.shuffled(problems.trap(30))


def test_importing_changes_no_jax_setting():
    code = "import jax; before = dict(jax.config.values); from jbsa import *; assert before == jax.config.values"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_run_with_no_limit_ends_and_says_why():
    result = jbsa.maximize(lambda x: x.sum(), 6, method="mixing")
    assert (result.fun, result.reason, result.success) == (6, "patience", True)
    assert "stopped improving" in repr(result)


def test_host_vectorised_and_compiled_objectives_give_the_same_run():
    options = {"method": "mixing", "max_evaluations": 1501, "seed": 3}
    results = [
        jbsa.maximize(lambda x: TRAP(x), 30, jit=jit, vectorized=vectorized, **options)
        for jit, vectorized in [(True, False), (True, True), (False, True)]
    ]
    for result in results:
        assert (result.nfev, result.reason, len(result.history.evaluations)) == (1501, "budget", result.nit)
        np.testing.assert_array_equal(result.x, results[0].x)
        np.testing.assert_array_equal(result.history.best_value, results[0].history.best_value)


def test_a_seed_does_not_depend_on_how_many_others_run():
    one, two, five = (jbsa.solve(TRAP, method="mixing", num_seeds=count) for count in (None, 2, 5))
    assert five.x.shape == (5, 30)
    assert five.history.best_value.shape == (5, five.nit.max())
    assert len(set(five.nfev)) > 1
    assert (one.nfev, *two.nfev) == (five.nfev[0], *five.nfev[:2])


def test_integers_past_float32_are_exact():
    weights = np.array([2**30, 1, 2, 1, -3, 1], np.int32)
    result = jbsa.minimize(lambda x: -(x * weights).sum(), 6, method="mixing", target=-(2**30) - 5)
    assert (result.fun, result.reason) == (-(2**30) - 5, "target")
    assert isinstance(result.fun, int)


def test_a_float_value_is_the_one_that_the_function_returns():
    weights = jax.random.normal(jax.random.key(0), (200, 200))

    def fun(x):
        return jnp.sin(weights @ x).sum()

    result = jbsa.maximize(fun, 200, method="mixing", max_evaluations=320, num_seeds=4)
    assert [float(fun(x)) for x in result.x] == result.fun.tolist()


def test_a_problem_keeps_its_sense_in_every_driver():
    problem = problems.qubo(np.diag([-2, 3, -4]))
    assert jbsa.solve(problem, method="mixing", max_evaluations=200).fun == -6
    assert jbsa.run(jax.random.key(0), jbsa.mixing_bsa(3), problem, 5)[0].best_value == -6
    with pytest.raises(ValueError, match="sense"):
        jbsa.maximize(problem, 3)


def test_run_continues_a_result():
    result = jbsa.solve(TRAP, method="mixing", max_evaluations=64)
    state, _ = jbsa.run(jax.random.key(1), result.algorithm, TRAP, 10, state=result.state)
    assert state.evaluations == 64 + 320
    assert state.best_value > result.fun


def test_progress_shows_when_asked_and_not_in_a_pipe(capsys):
    jbsa.solve(TRAP, method="mixing")
    assert not capsys.readouterr().err
    jbsa.solve(TRAP, method="mixing", progress=True)
    assert "best 30" in capsys.readouterr().err
