"""A stale line in the table shows here, even where the tests that use it are skipped."""

import importlib

import pytest

from tests.support import constants


@pytest.mark.parametrize("name", [name for name in vars(constants) if name.isupper()])
def test_the_table_names_a_constant_that_exists(name):
    module, _, constant = getattr(constants, name).rpartition(".")
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name.startswith("depute"):
            raise
        pytest.skip(f"needs {error.name}")
    assert hasattr(found, constant)
