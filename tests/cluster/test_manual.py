"""The set-up in docs/guides/cluster.md, typed on two fresh hosts."""

from tests.docs.manual import blocks_for
from tests.support.cluster import PATIENCE
from tests.support.waiting import wait_for


def test_the_manuals_set_up_makes_a_cluster(network):
    head, machine = network.add("manual-head"), network.add("manual-machine")
    serve, ask, join, use = (block.text.replace("10.0.0.1", head.address) for block in blocks_for("cluster"))
    try:
        head.start("sh", "-c", serve)
        wait_for(lambda: list(head.disk.glob("home/.local/share/batchyard/endpoint")), PATIENCE)
        secret, printed = head.output("sh", "-c", ask).strip().split(" ", 1)
        assert printed in join
        machine.start("sh", "-c", join.replace("BATCHYARD_JOIN_SECRET=...", secret))
        wait_for(lambda: machine.name in head.output("batchyard", "machines"), PATIENCE)

        assert head.output("sh", "-ec", use).endswith(f"\n{machine.name}\n")
    finally:
        machine.cut_power()
        head.cut_power()
