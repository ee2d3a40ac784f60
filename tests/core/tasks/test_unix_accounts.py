"""Which machines take the work of a user who is tied to a Unix account, and as whom."""

import pytest

from batchyard.core.account import users
from batchyard.core.jobs import job_operations
from batchyard.core.pools import pool_operations
from batchyard.core.tasks import eligibility
from batchyard.model.records import AccountCheck
from batchyard.model.specs.jobs import JobSpec, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.users import UserSpec
from tests.core.cluster import Cluster

NO_ACCOUNT = AccountCheck(unusable="there is no Unix account ada")


@pytest.fixture
def cluster():
    """The agents of the first two machines are root."""
    cluster = Cluster(0)
    for uid in (0, 0, 1000):
        cluster.add_host(uid=uid)
    return cluster


def submit(cluster, **settings):
    ada = cluster.do(users.add, UserSpec(name="ada", unix_user="ada", **settings))
    cluster.add_pool(nodes=3)
    spec = JobSpec(id="job", pool_info=PoolInfo(pool_id="pool"))
    cluster.do(lambda state: job_operations.add_job(state, spec, ada.id))
    cluster.add_tasks("a", "b", "c", "d")


def answer(cluster, *checks):
    for agent, check in zip(cluster.agents, checks, strict=False):
        cluster.do(eligibility.note_account, agent.name, "ada", check)


def accounts(cluster):
    return [[process.launch.unix_user for process in agent.workers] for agent in cluster.agents]


def test_work_waits_for_a_machine_s_answer_which_outlasts_a_restart(cluster):
    submit(cluster)
    assert cluster.load == [0, 0, 0]
    answer(cluster, AccountCheck(), NO_ACCOUNT, AccountCheck())
    assert accounts(cluster) == [["ada"], [], []]
    cluster.restart()
    cluster.finish_all()
    assert cluster.task("d").state == "completed"


@pytest.mark.parametrize("check", [NO_ACCOUNT, AccountCheck(unsafe="ada is in the group docker")])
def test_why_names_what_keeps_the_work_off_each_machine(cluster, check):
    submit(cluster)
    answer(cluster, check, check)
    told = str(cluster.why("a"))
    assert (check.unusable or check.unsafe) in told
    assert "the agent is not root" in told


def test_a_trusted_user_s_work_also_goes_where_it_is_not_kept_apart(cluster):
    submit(cluster, trusted=True)
    answer(cluster, AccountCheck(unsafe="ada is in the group docker"), NO_ACCOUNT)
    assert accounts(cluster) == [["ada"], [], [None]]


def test_a_user_s_pool_gets_nodes_only_where_the_account_is(cluster):
    ada = cluster.do(users.add, UserSpec(name="ada", unix_user="ada"))
    cluster.do(pool_operations.add_pool, PoolSpec(id="hers", target_dedicated_nodes=3), ada.id)
    answer(cluster, NO_ACCOUNT, AccountCheck())
    assert [node.machine for node in cluster.view.nodes.values()] == [cluster.agents[1].name]
