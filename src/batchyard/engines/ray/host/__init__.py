"""What runs on each host of a cluster: an actor that keeps an agent, renews its lease, and relays its messages."""
