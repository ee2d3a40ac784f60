"""Lets a container use its directories where SELinux is on, and changes no label of a user's files."""

from collections.abc import Collection
from enum import Enum, auto
from pathlib import PurePath

import psutil


class Labelling(Enum):
    UNCHANGED = auto()
    # The runtime gives the directories the label that all containers share, as a node's tasks share its files.
    RELABEL = auto()
    # The container runs without SELinux's confinement, as a task on the host does.
    UNCONFINED = auto()


def choose_labelling(directories: Collection[str], *, in_place: bool) -> Labelling:
    mounts = {PurePath(each.mountpoint): each for each in psutil.disk_partitions(all=True)}
    if not any(each.fstype == "selinuxfs" for each in mounts.values()):
        return Labelling.UNCHANGED

    def takes_label(directory: PurePath) -> bool:
        holder = next((mounts[each] for each in (directory, *directory.parents) if each in mounts), None)
        # NFS has no labels. Relabelling would go on into whatever a start task has mounted below.
        has_labels = holder is not None and "seclabel" in holder.opts.split(",")
        return has_labels and not any(directory in point.parents for point in mounts)

    # Docker relabels only what is named in the short form, which cannot carry a colon.
    if in_place or not all(":" not in each and takes_label(PurePath(each)) for each in directories):
        return Labelling.UNCONFINED
    return Labelling.RELABEL
