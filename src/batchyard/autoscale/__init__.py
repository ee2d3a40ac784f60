"""The autoscale formula language. Other packages call only `formulas`.

It is pure: the time and the metrics' samples are passed in, and `rand` follows from the time.
"""
