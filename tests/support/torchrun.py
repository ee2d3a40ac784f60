"""Compares what the processes of torchrun and of a gang print."""

import json
import re

# docs/reference/gangs.md gives the reason for each.
_DIFFERENT = {"MASTER_ADDR", "MASTER_PORT", "ROLE_NAME", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE"}
_ONLY_TORCHRUN = {"TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE"}


def by_rank(output):
    reports = map(json.loads, re.findall(r'\{".*"RANK".*\}|\{"RANK".*\}', output))
    return sorted(reports, key=lambda report: int(report["RANK"]))


def assert_same_places(of_gang, of_torchrun, size):
    assert len(of_gang) == len(of_torchrun) == size
    assert len({(each["MASTER_ADDR"], each["MASTER_PORT"]) for each in of_gang}) == 1
    for ours, theirs in zip(of_gang, of_torchrun, strict=True):
        assert ours.keys() == theirs.keys() - _ONLY_TORCHRUN, ours.keys() ^ theirs.keys()
        different = {name: (value, theirs[name]) for name, value in ours.items() if value != theirs[name]}
        assert different.keys() <= _DIFFERENT, different
