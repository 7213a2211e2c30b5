"""Optional dependencies."""

import importlib
from typing import Any

_PACKAGES = {"sklearn": "scikit-learn"}


def require(module: str, extra: str) -> Any:
    """Import a module, or say how to install it. jbsa is not on PyPI, so the advice never names it to pip."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        top = module.partition(".")[0]
        package = _PACKAGES.get(top, top)
        raise ImportError(
            f'this needs {package}: run `pip install {package}`, or `pip install ".[{extra}]"` in a clone of jbsa'
        ) from error
