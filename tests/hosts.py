"""Host objectives that several test files share. One n means one compiled ask and tell for each method."""

import numpy as np

N = 30
METHODS = ["auto", "learning", "mixing", "paper"]
_COUPLINGS = np.triu(np.random.default_rng(0).normal(size=(N, N)) * (np.random.default_rng(1).random((N, N)) < 0.15))


def rugged(x):
    return float(x @ _COUPLINGS @ x)


class Logged:
    def __init__(self, fun):
        self.fun, self.points, self.values = fun, [], []

    def __call__(self, x):
        self.values.append(self.fun(x))
        self.points.append(x)
        return self.values[-1]
