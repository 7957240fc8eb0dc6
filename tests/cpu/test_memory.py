import numpy as np

import support


def count_changes(x):
    old, changes = np.empty(2, np.int64), 0
    for i in range(len(x)):
        if old[1] != i + 1000:
            changes += 1
        x[i] = changes
    return changes


def test_a_branch_on_an_unset_element_goes_one_way_or_the_other():
    x = np.full(4, -1)
    changes = support.native(count_changes)(x)
    assert changes == x[-1] >= 3
