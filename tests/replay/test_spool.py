"""A spool holds only a few items, whatever it is given."""

import pickle

import pytest

from workbench.replay.spool import Spool


@pytest.mark.parametrize("count", [0, 200, 5001])
def test_items_come_back_in_order_and_few_travel_with_it(tmp_path, count):
    spool = Spool(str(tmp_path))
    for number in range(count):
        spool.add(f"item {number}")
    sent = pickle.dumps(spool)
    assert len(sent) < 5000
    assert list(pickle.loads(sent)) == [f"item {number}" for number in range(count)]
