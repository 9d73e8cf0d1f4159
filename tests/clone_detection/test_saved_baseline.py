"""Compatibility with a baseline file that version 0.1.0 wrote. Never regenerate it."""

import treeembed

SOURCE = '''\
async def total(orders, rate):
    """Return the total."""
    result = 0
    for order in orders[:9]:
        if order.is_paid and order.amount > 0:
            result += order.amount * rate - order.discount
        else:
            log.warning("unpaid", order.id, order.amount)
    return round(result, 2)
'''
FORMAT_1_BASELINE = """{"format": "treeembed-baseline-1", "accepted": [
["6803db23bc18e7bc", "a.py", "total"],
["6803db23bc18e7bc", "b.py", "total"]
]}
"""


def test_format_1_baseline_accepts_its_functions_and_no_other(tmp_path):
    baseline = tmp_path / "baseline.json"
    baseline.write_text(FORMAT_1_BASELINE)
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text(SOURCE)
    assert len(treeembed.clones(tmp_path)) == 1
    assert treeembed.clones(tmp_path, baseline=baseline) == []
    (tmp_path / "c.py").write_text(SOURCE)
    assert len(treeembed.clones(tmp_path, baseline=baseline)) == 1
