"""Answers to "where does this task stand?"."""

import msgspec

from batchyard.model.stacks import StackGroup, Stacks


class MemberStacks(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    """A task that is no gang counts as its own only member."""

    name: str
    node_id: str
    stacks: Stacks


class TaskStacks(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    task_id: str
    # Since any member that runs wrote output. None if a machine did not answer.
    silent_seconds: int | None
    # One sentence, and then each distinct stack in full.
    summary: str
    listing: str
    groups: tuple[StackGroup, ...] = ()
    members: tuple[MemberStacks, ...]
