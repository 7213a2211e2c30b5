"""The one way in which chains are advanced."""

from typing import Any

from jax import Array


class Kernel:
    """Pure `init` and `step`, as in blackjax. A step offers moves to a `Target`."""

    def init(self, position: Any, rng_key: Array | None = None) -> Any:
        """The state of chains that start at `position`."""
        raise NotImplementedError

    def step(self, rng_key: Array, state: Any, *data: Any, **options: Any) -> tuple[Any, Any]:
        """The next state, and what a person may want to know of the step."""
        raise NotImplementedError
