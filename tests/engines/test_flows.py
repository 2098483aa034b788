"""Merging flows gives the sums of a plain loop, whether the pairs are dense or sparse."""

import numpy as np
import pytest

from nnquery._matching.flows import Flows


@pytest.mark.parametrize("spacing", [1, 10**9], ids=["dense", "sparse"])
@pytest.mark.parametrize("weighted", [(), (1,), (0, 1, 2)], ids=str)
@pytest.mark.parametrize("squares", [0, 3])
def test_merged_flows_sum_each_pair(spacing, weighted, squares):
    generator, parts, expected = np.random.default_rng(0), [], {}
    for number, size in enumerate([40, 25, 0]):
        # The odd cells stay empty. Pairs repeat within a part and between parts.
        cell = 2 * generator.integers(3, size=size)
        pool = spacing * generator.integers(7, size=size)
        count, weight, *more = generator.uniform(0.1, 1, size=(2 + squares, size))
        weight = weight if number in weighted else count
        parts.append(Flows(cell, pool, weight, count, tuple(more)))
        for row in zip(cell, pool, weight, count, *more, strict=True):
            expected[row[:2]] = expected.get(row[:2], 0) + np.array(row[2:])
    first, second, empty = parts
    # Batches are merged in any order and bracketing, so no merge may change its parts.
    for merged in (first.merged(second, empty), second.merged(empty).merged(first.merged())):
        assert list(zip(merged.cell, merged.pool, strict=True)) == sorted(expected)
        sums = np.column_stack([merged.weight, merged.headcount, *merged.squares])
        assert sums == pytest.approx(np.array([expected[pair] for pair in sorted(expected)]))
        assert np.shares_memory(merged.weight, merged.headcount) == (not weighted)
