"""Writes the monthly payments of a loan to schedules/NAME.csv."""

import argparse
import csv
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name")
parser.add_argument("--amount", type=float, required=True)
parser.add_argument("--percent", type=float, required=True, help="the interest for a year")
parser.add_argument("--years", type=int, required=True)
loan = parser.parse_args()

rate, months, owed = loan.percent / 100 / 12, loan.years * 12, loan.amount
payment = owed * rate / (1 - (1 + rate) ** -months) if rate else owed / months

# The tasks share this folder, so each writes a file of its own.
Path("schedules").mkdir(exist_ok=True)
with Path("schedules", f"{loan.name}.csv").open("w", newline="") as file:
    schedule = csv.writer(file)
    schedule.writerow(["month", "interest", "owed"])
    for month in range(1, months + 1):
        interest = owed * rate
        owed += interest - payment
        schedule.writerow([month, f"{interest:.2f}", f"{max(owed, 0):.2f}"])

print(f"{loan.name}: {payment:.2f} a month")
