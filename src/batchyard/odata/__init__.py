"""The $filter language: it parses a filter and checks it against the properties of a list.

It touches no data. `store.queries.filters` turns the result into SQL.
"""
