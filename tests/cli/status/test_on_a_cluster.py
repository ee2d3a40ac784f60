"""What the command makes of a cluster's answers, which are stood in for."""

import re
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from batchyard.cli.jobfile import plan as plans
from batchyard.cli.run import workdir
from batchyard.cli.run.flags import Request
from batchyard.cli.status import queries
from batchyard.client import submitter
from batchyard.model.specs.runs import HostCheck
from tests.simulator.agent import SUBMITTER


@pytest.mark.parametrize(
    ("problems", "is_in_place"), [([""], True), (["", "there is no such folder"], False), ([], False)]
)
def test_a_command_for_a_machine_that_is_down_is_in_place_if_all_that_are_up_pass(
    monkeypatch, tmp_path, problems, is_in_place
):
    hosts = [HostCheck(host_id=f"small-{number}", problem=each) for number, each in enumerate(problems)]
    checked = replace(SUBMITTER, hosts=tuple(hosts))
    monkeypatch.setattr(submitter, "check", lambda *_: submitter.SubmitterCheck(checked, unchecked=1))
    plan = plans.from_content({"tasks": [{"id": "fit", "commandLine": "true", "gpus": 1}]}, tmp_path)
    place = workdir.choose(None, Request(plan=plan, is_command=True, prefers_in_place=True))
    assert (place.plan.cwd, place.remark is not None) == (tmp_path if is_in_place else None, is_in_place)


def test_tasks_shows_the_host_of_each_node(quick, yard, api, monkeypatch):
    job = yard.job(("a", "true"))
    yard.await_counts(job, succeeded=1)
    (machine,) = api.items("/batchyard/v1/machines")
    monkeypatch.setattr(queries, "default_pool", lambda _: SimpleNamespace(is_cluster=True))
    assert quick("tasks", job).stdout.endswith(f"\t{machine['hostname']}\n")
    assert f"host\t{machine['hostname']}\n" in quick("tasks", job, "a").stdout


@pytest.mark.slow
def test_the_advice_after_a_fallback_ships_the_code_and_brings_the_results_back(cli, tmp_path):
    (tmp_path / "fit.sh").write_text("echo fitted > model")
    # A fallback is an empty private directory of which everything is an output.
    failed = cli("run", "--output", ".", "--", "sh", "fit.sh")
    flags = re.search(r"`(--files[^`]*)`", failed.stderr)[1].split()
    result = cli("run", *flags, "--", "sh", "fit.sh")
    assert (result.returncode, "Left behind" in result.stderr) == (0, False)
    assert [path.read_text() for path in tmp_path.glob("outputs/**/model")] == ["fitted\n"]
