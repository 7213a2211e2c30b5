"""Settings for the tests and the docstring examples alike."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from jbsa.core import platform

os.environ["MPLBACKEND"] = "Agg"

_PRINT_QUICK_FLAGS = """
import jax
from jbsa.core import platform

if jax.default_backend() == "cpu":
    options = platform.quick_compiling("cpu", platform.Load.MODERATE)
    print(*(f"--{name}={value}".lower() for name, value in options.items() if name not in platform.SMALL_KERNELS))
"""


def _share_the_cores():
    """The threads of BLAS and XLA spin while they wait, which starves the other workers. So each keeps to its cores."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        number = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
        count = min(int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), len(cores))
        os.sched_setaffinity(0, cores[number % count :: count])


def pytest_configure():
    """Most of the suite's time is compiling, so every program gets the quick options, unless XLA_FLAGS is set.

    XLA reads its flags once, and aborts on one that it lacks. So another process finds out which it has.
    """
    _share_the_cores()
    if "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = subprocess.check_output([sys.executable, "-c", _PRINT_QUICK_FLAGS], text=True).strip()


@pytest.fixture(scope="session")
def data():
    """The folder of published instances, which is not part of the project."""
    if "JBSA_DATA" not in os.environ:
        pytest.skip("JBSA_DATA does not name the folder of published instances")
    return Path(os.environ["JBSA_DATA"])


@pytest.fixture(scope="session", autouse=True)
def _compile_each_program_once(tmp_path_factory):
    """Workers and child processes share a cache."""
    base = tmp_path_factory.getbasetemp()
    cache = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture
def briefly():
    """The compiler's options for a huge program that runs for a moment."""
    return platform.quick_compiling(jax.default_backend(), platform.Load.BRIEF)


@pytest.fixture
def quick_compile():
    """Half the time to compile and ten times the time to run, for tests whose runs are tiny.

    On a GPU, large kernels that are compiled so can fault.
    """
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
    yield
    jax.config.update("jax_disable_most_optimizations", False)
