"""Lists of hosts, patterns of file names, and the value of --export."""

import random

import pytest

from batchyard.slurm.wrapper import exports, hostlist, patterns


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a1", "a1"),
        ("gpu[1-3,7],head", "gpu1 gpu2 gpu3 gpu7 head"),
        ("n[08-11]", "n08 n09 n10 n11"),
        ("n[9-10,011]", "n9 n10 n011"),
        ("n[2,1,1],a,a", "n2 n1 n1 a a"),
        ("10.0.0.[1-2]", "10.0.0.1 10.0.0.2"),
    ],
)
def test_a_list_of_hosts_is_written_and_read(text, hosts):
    assert hostlist.expand(text) == hosts.split()
    assert hostlist.compress(hosts.split()) == text


def test_several_brackets_multiply_and_spaces_separate():
    assert hostlist.expand("r[1-2]n[0,5] x,,y\n") == ["r1n0", "r1n5", "r2n0", "r2n5", "x", "y"]


def test_any_hosts_come_back_in_their_order():
    draw = random.Random(17)
    for _ in range(500):
        numbers = [str(draw.choice([8, 9, 10, 11, 99, 100, 10**20])).zfill(draw.randrange(4)) for _ in range(8)]
        hosts = [draw.choice(["n", "n", "a1-", ""]) + number + draw.choice(["", "", "", ".x"]) for number in numbers]
        assert hostlist.expand(hostlist.compress(hosts)) == hosts


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "brackets") for text in ("n[1", "n1]", "n[[1]]")),
        *((text, "no number") for text in ("n[]", "n[3-1]", "n[a]", "n[1,]", "n[\u0661]")),
        *((text, "at most 65,536") for text in ("n[0-65536]", "n[1-999999999999]", "a[1-999]b[1-999]c[1-999]")),
    ],
)
def test_a_bad_list_of_hosts_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        hostlist.expand(text)


@pytest.mark.parametrize(
    ("pattern", "place", "name"),
    [
        ("%x-%u-%N-%j-%J-%A-%s-%t-%n", {}, "100%j-ada-gpu1-12-12-12-batch-0-0"),
        ("%A_%3a.%j", {"array_job_id": 10, "array_index": 7}, "10_007.12"),
        ("%J-%2s-%2t-%n", {"step": 0, "task": 3, "node_index": 1}, "12.0-00-03-1"),
        ("%a %99j %4u", {}, "4294967294 0000000012 ada"),
        ("%%j %q 5%", {}, "%j %q 5%"),
        (r"a\%j-%j", {}, "a%j-%j"),
    ],
)
def test_a_pattern_is_filled_in_once(pattern, place, name):
    assert patterns.fill(pattern, job_id=12, name="100%j", user="ada", node="gpu1.lab", **place) == name


@pytest.mark.parametrize(
    ("spec", "variables"),
    [
        ("ALL", {"A": "1", "B": "2"}),
        ("none", {}),
        ("A,ABSENT,C=x=y", {"A": "1", "C": "x=y"}),
        ("B=,all", {"A": "1", "B": ""}),
        ("C='x,y',A", {"A": "1", "C": "'x,y'"}),
    ],
)
def test_export_chooses_and_sets_variables(spec, variables):
    assert exports.exported(spec, {"A": "1", "B": "2"}) == variables


@pytest.mark.parametrize(("spec", "cause"), [("NONE,A", "cannot be combined"), ("=1", "no name")])
def test_a_bad_export_is_refused_with_the_cause(spec, cause):
    with pytest.raises(ValueError, match=cause):
        exports.exported(spec, {})


def test_no_exported_value_is_kept_for_display():
    assert exports.without_values('ALL,KEY="se,cret",B') == "ALL,KEY,B"
