"""Who holds the slots of a pool's nodes."""

from typing import NamedTuple

from batchyard.model.records import PoolRecord
from batchyard.store.queries.view import View

# A prefetched task has an order, and no slots yet.
_HOLDERS = """
    SELECT nodes.id, json_extract(jobs.record, '$.spec.id'), json_extract(tasks.record, '$.id'),
        json_extract(orders.record, '$.slots')
    FROM orders
        CROSS JOIN nodes ON nodes.id = json_extract(orders.record, '$.node_id')
        CROSS JOIN jobs ON jobs.key = json_extract(orders.record, '$.job')
        LEFT JOIN tasks ON tasks.key = json_extract(orders.record, '$.task')
    WHERE nodes.pool = :pool AND json_extract(orders.record, '$.slots') > 0
        AND json_extract(orders.record, '$.standby') IS NULL
    ORDER BY jobs.key, orders.key
"""


class SlotHolder(NamedTuple):
    node_id: str
    job_id: str
    # None for a deleted task whose processes have yet to end.
    task_id: str | None
    slots: int


def holders(view: View, pool: PoolRecord) -> list[SlotHolder]:
    return [SlotHolder(*row) for row in view.rows(_HOLDERS, {"pool": pool.key})]
