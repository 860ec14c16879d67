"""Which tests `make test-fast` leaves out: those that need a pretrained model, the App, a browser, Ray or an install.

A test is slow if it is marked so, or uses one of `FIXTURES`. Any other test fails when it reaches for one of these.
"""

import os

import pytest

from labelfactory.models import hand_files, store

FIXTURES = {"pretrained", "namespace", "installs", "app"}
# In the environment, so that it reaches the commands that a test forks.
VARIABLE = "LABELFACTORY_TEST_IS_SLOW"


def require_marked(need):
    if not os.environ.get(VARIABLE):
        pytest.fail(f"This test needs {need}. Mark it `slow`, or let its fixture use the fixture `pretrained`.")


def guard_models(patch):
    for module, name in ((store, "_cached"), (hand_files, "_cache")):
        patch.setattr(module, name, _guarded(getattr(module, name)))


def _guarded(find):
    def found(*arguments):
        require_marked("a pretrained model")
        return find(*arguments)

    return found
