# Works out a schedule of payments for each row of a spreadsheet, and writes it beside this file:
#
#     batchyard run --name loans examples/rows/job.yaml
#     batchyard tasks loans

cwd: .                              # The tasks run in this folder, with your environment. Nothing is copied.

tasks:
  - id: loan
    sweep: {rows: loans.csv}        # A task for each row, with a {name} for each column.
    commandLine: python3 repay.py {name} --amount {amount} --percent {percent} --years {years}
