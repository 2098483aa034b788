"""Queries that run at the same time do not disturb each other."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from tests.engines.comparing import assert_same, ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import simulated
from tests.reference.expressions import columns
from tests.reference.questions import all_rows

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]

(y,) = columns("y")
THREADS = 4


def test_each_thread_gets_its_own_answer(engine):
    def answer(number, own_engine):
        question = all_rows("y", on=["x1", "x2"], k=number + 1, weight="w", debias=True)
        question = question.with_intervals().by("g").select(mean=y.mean(), median=y.median())
        return own_engine.groups(simulated(500, 2, seed=number), question)

    start = Barrier(THREADS, timeout=60)  # Or a thread that fails would hold the others forever.

    def together(number):
        own_engine = type(engine)()
        start.wait()
        return answer(number, own_engine)

    with ThreadPoolExecutor(THREADS) as pool:
        answers = list(pool.map(together, range(THREADS)))
    for number, groups in enumerate(answers):
        assert_same(groups, answer(number, engine))
