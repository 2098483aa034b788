import pytest

from nnquery import InputError
from nnquery._settings import Settings, configure, current


def test_only_the_given_settings_change_and_change_back():
    with configure(kernel="tree", threads=3, progress=False):
        with configure(threads=None):
            assert current() == Settings("tree", None, False)
        assert current() == Settings("tree", 3, False)


def test_a_plain_call_lasts():
    with configure(threads=None):
        configure(threads=5)
        assert current().threads == 5


def test_an_error_in_the_block_still_restores():
    before = current()
    with pytest.raises(ZeroDivisionError), configure(kernel="products"):
        raise ZeroDivisionError
    assert current() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "compile"}, "Did you mean 'compiled'"),
        ({"kernel": None}, "no kernel None"),
        ({"threads": 0}, "from 1 up"),
        ({"threads": 1.5}, "whole number"),
        ({"threads": True}, "whole number"),
        ({"progress": "no"}, "True or False"),
    ],
)
def test_a_bad_value_changes_nothing(options, message):
    before = current()
    with pytest.raises(InputError, match=message):
        configure(**({"kernel": "products", "threads": 7} | options))
    assert current() == before
