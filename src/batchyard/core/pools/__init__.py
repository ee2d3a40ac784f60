"""Pools and their nodes: resizing, autoscale, requests for machines, and a node's way from boot to removal.

It may stop the tasks on a node. It never places one.
"""
