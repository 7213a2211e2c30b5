"""`Kernel`: the one way in which Markov chains are advanced."""

from jaxtyping import PyTree

from jbsa.core.types import Key


class Kernel:
    """Pure `init` and `step`, as in blackjax. All that a step needs is in the kernel or in the state."""

    def init(self, position: PyTree, rng_key: Key | None = None) -> PyTree:
        """The state of chains that start at `position`."""
        raise NotImplementedError

    def step(self, rng_key: Key, state: PyTree) -> tuple[PyTree, PyTree]:
        """The next state, and what a person may want to know of the step."""
        raise NotImplementedError
