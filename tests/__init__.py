"""Tests, in one directory for each package of `specmodel`."""

import pytest

pytest.register_assert_rewrite("tests.helpers")
