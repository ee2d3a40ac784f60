"""Carries out each order once, and reports its result.

It owns the unfinished orders, the prefetch queue and the process table, and alone records results in the journal.
"""
