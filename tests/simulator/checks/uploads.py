"""Output files go up once, after the last try and before the task completes."""

from batchyard.model.records import JobState, NodePhase, OrderKind, StopReason, TaskState

_UPLOADS = OrderKind.UPLOAD, OrderKind.MEMBER_UPLOAD


def outputs_go_once_and_last(world, before):
    view, witness = world.view, world.witness
    for order in view.orders.values():
        if order.kind not in _UPLOADS or order.stop is not None:
            continue
        assert view.nodes[order.node_id].phase is not NodePhase.CLEARING, f"a lost node is to upload: {order}"
        assert view.tasks[order.task].state is TaskState.RUNNING, f"a task does not wait for its upload: {order}"
        gang = view.tasks[order.task].gang
        of_its_kind = witness.collections if order.collects or (gang and gang.collected) else witness.uploads
        earlier = (key for key in _last(witness, of_its_kind, order.task, order.rank) if key < order.key)
        assert not any(map(witness.ended_by_itself, earlier)), f"outputs are uploaded twice: {order}"
    for order in before.orders.values():
        task, old = view.tasks.get(order.task), before.tasks.get(order.task)
        if order.kind in _UPLOADS and task and old:
            assert task.retry_count <= old.retry_count, f"a task is tried again after its upload: {task}"


def has_delivered(world, task):
    """Whether the files that a success calls for have really gone up, and the core has been told so."""
    witness, spec = world.witness, world.view.specs[task.key]
    due = tuple(file for file in spec.output_files if file.upload_options.upload_condition != "taskfailure")
    for rank in range(len(spec.parts()) if spec.gang else 1) if due else ():
        if spec.gang and task.gang.members[rank].execution.exit_code is None:
            continue
        key = max(_last(witness, witness.uploads, task.key, rank), default=None)
        if not _is_known_to_be_done(witness, key) or witness.uploads[task.key][key].files != due:
            return False
    return _was_collected(world, task)


def _was_collected(world, task):
    """A private directory needs no collecting only if it holds nothing, and no earlier try's outputs are stored."""
    witness, job = world.witness, world.view.jobs[task.job]
    # A job that is being deleted begins no collection, but one that was under way still counts.
    is_spared = job.state is JobState.DELETING and not _last(witness, witness.collections, task.key, 0)
    # One that was ordered, and lost with its machine before it got there, was under way too.
    last_run = max(witness.runs[task.key], default=0)
    ordered = (order for order in witness.orders.values() if order.task == task.key and order.key > last_run)
    is_spared = is_spared and not any(order.collects and order.node_id in witness.lost_nodes for order in ordered)
    # A task that was terminated during the upload of its output files begins none, and its record says so.
    if not task.gang and task.private.tally and task.private.tally.is_behind:
        stops = [witness.orders[key].stop for key in _last(witness, witness.uploads, task.key, 0)]
        is_spared |= StopReason.CANCELLED in stops
    if not job.spec.has_private_directories or is_spared:
        return True
    if not task.gang and task.private.tally is None and witness.results[max(witness.runs[task.key])].left_nothing:
        return True
    parcel = None if task.gang else witness.results[max(witness.runs[task.key])].parcel
    if parcel and not parcel.delivery and not _last(witness, witness.collections, task.key, 0):
        # With no retention time, the tally goes in the same commit.
        return task.private.tally == parcel.files or task.private.kept_from > 0
    members = [member.node_id for member in task.gang.members] if task.gang else [task.node_id]
    gang = world.view.specs[task.key].gang
    is_shared = gang is not None and gang.shared_directory
    ranks = {members.index(node_id) for node_id in members} if is_shared else range(len(members))
    last = [max(_last(witness, witness.collections, task.key, rank), default=None) for rank in ranks]
    return all(_is_known_to_be_done(witness, key) for key in last)


def _is_known_to_be_done(witness, upload):
    """An answer can be lost with its link, and then nothing tells this upload from one that never ended."""
    return upload in witness.heard and witness.ended_by_itself(upload) and not witness.results[upload].failure


def _last(witness, uploads, task, rank):
    """Those that were ordered after the task's last try, which for a gang may end before any member starts."""
    tries = OrderKind.TASK, OrderKind.MEMBER, OrderKind.ALLOCATION
    last_try = max(key for key, order in witness.orders.items() if order.task == task and order.kind in tries)
    return [key for key in uploads[task] if key > last_try and witness.orders[key].rank == rank]
