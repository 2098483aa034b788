"""A cluster gives the answer and the warnings of one process."""

import pytest

import nnquery
from tests.scale.clusters import assert_same_outcome, outcome, write_parts
from tests.scale.tables import CASES, people

PEOPLE = people()
both_ways = pytest.mark.parametrize("exact", [None, ["shop"]], ids=["gathered", "split"])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_parts(PEOPLE, tmp_path_factory.mktemp("people"))


@both_ways
@pytest.mark.parametrize("case", CASES)
def test_the_answer_of_one_process(case, exact, client, files, request):
    function, column, options, finish = CASES[case]

    def ask(table, **where):
        query = getattr(nnquery, function)(table, column, exact=exact, **options, **where)
        return outcome(lambda: finish(query))

    expected = ask(PEOPLE)
    request.getfixturevalue("small_batches")
    assert_same_outcome(ask(files, client=client), expected)
