"""Gangs that cannot work are refused, with the place of the fault."""

import pytest

from tests.sdk15.builders import gang, multi_instance, refused, role

TENSORFLOW = {"framework": "tensorflow"}


@pytest.mark.parametrize(
    ("roles", "options", "path", "words"),
    [
        ([role("a"), role("b"), role("a")], {}, "gang.roles[2].name", "listed twice"),
        ([role("a"), role("")], {}, "gang.roles[1].name", "1 to 64"),
        ([role("a/b")], {}, "gang.roles[0].name", "letters"),
        ([], {}, "gang.roles", "at least one role"),
        ([role("a", 0)], {}, "gang.roles[0].numTasks", "1024"),
        ([role("a", 1025)], {}, "gang.roles[0].numTasks", "1024"),
        ([role("a", 1000), role("b", 25)], {}, "gang.roles", "1025"),
        ([role("a", gpus=-1)], {}, "gang.roles[0].gpus", "0"),
        ([role("a", background=True)], {}, "gang.roles", "background"),
        ([role("a")], {"framework": "keras"}, "gang.framework", "pytorch"),
        ([role("worker"), role("master")], TENSORFLOW, "gang.roles[1].name", "no role master"),
        ([role("chief", 2)], TENSORFLOW, "gang.roles[0].numTasks", "one chief"),
        ([role("worker"), role("evaluator", 2)], TENSORFLOW, "gang.roles[1].numTasks", "one evaluator"),
        ([role("evaluator")], TENSORFLOW, "gang.roles", "a chief or a worker"),
    ],
)
def test_a_bad_gang_gets_a_400_that_says_which_role(scene, roles, options, path, words):
    job = scene.job(scene.pool(nodes=0))
    with refused(400, "InvalidPropertyValue") as caught:
        job.add(gang("train", roles=roles, options=options))
    values = {pair["key"]: pair["value"] for pair in caught.value.response.json()["values"]}
    assert (values["PropertyPath"], job.tasks()) == (path, [])
    assert words in values["Reason"].removeprefix(path)


def test_a_task_cannot_be_both_a_gang_and_multi_instance(scene):
    both = multi_instance("both", 2)
    both["gang"] = {"roles": [role("worker")]}
    with refused(400, "InvalidPropertyValue"):
        scene.job(scene.pool(nodes=0)).add(both)
