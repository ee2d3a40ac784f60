"""`batchyard run`, `attach` and `retry`: from flags to a plan, to a job on the server, to that job's end.

`runner` has the order of the steps. `submission` and `retry` make the requests that add work.
"""
