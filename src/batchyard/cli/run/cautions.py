"""What `run` says before it starts a plan that is valid, but may not do what its author expects."""

from collections.abc import Iterator

from batchyard.cli.jobfile.plan import Plan


def cautions(plan: Plan) -> Iterator[str]:
    manager, pool = plan.job.job_manager_task, plan.new_pool
    if manager and manager.run_exclusive and pool and pool.target_dedicated_nodes + pool.target_low_priority_nodes == 1:
        yield (
            "The job manager has the pool's only node to itself, so no other task can start before it ends. "
            "Add a node, or set runExclusive to false."
        )
