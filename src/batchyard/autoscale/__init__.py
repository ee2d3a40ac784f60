"""The autoscale formula language. Other packages call only `formulas`.

It is pure: the time, the metrics' samples and the seed of `rand` are passed in.
"""
