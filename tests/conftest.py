import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of published instances, which is not part of the project."""
    if "JBSA_DATA" not in os.environ:
        pytest.skip("JBSA_DATA does not name the folder of published instances")
    return Path(os.environ["JBSA_DATA"])
