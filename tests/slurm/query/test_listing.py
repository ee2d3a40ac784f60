"""`squeue` and `sacct`."""

import getpass
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from batchyard.client.http import Client
from batchyard.slurm.query import sacct, sinfo, squeue, values
from tests.support.waiting import wait_for


def test_squeue_has_slurms_columns(slurm):
    job = slurm.submit("--hold")
    assert slurm.lines(f"squeue -j {job}") == [
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)",
        f"{job:>18}   default {slurm.name[:8]} {getpass.getuser()[:8]:>8} PD       0:00      1 (JobHeldUser)",
    ]


def test_formats_pad_cut_and_keep_the_text_between_fields(slurm, monkeypatch):
    job = slurm.submit("--hold -t 90 --mem=64 --comment=hello")
    assert slurm.queue("<%3T|%.4t|%7k|%l %m>") == ["<PEN|  PD|hello  |1:30:00 64M>"]
    assert slurm.lines(f"squeue -hj {job} -O 'state,comment:.6|,TimeLimit:'") == [f"{'PENDING':20} hello|1:30:00"]
    monkeypatch.setenv("SQUEUE_FORMAT", "%k")
    assert slurm.lines(f"squeue -j {job}") == ["COMMENT", "hello"]


def test_waiting_elements_share_a_row_and_each_has_a_number(slurm):
    job = slurm.submit("--hold --array=0-2,7%2")
    assert slurm.queue() == [f"{job}_[0-2,7%2]"]
    assert slurm.history(job) == [f"{job}_[0-2,7%2]|PENDING"]
    assert slurm.queue("%i %A", "-r") == [f"{job}_{index} {int(job) + n}" for n, index in enumerate((0, 1, 2, 7))]
    assert slurm.lines(f"squeue -hr -o %K -j '{job}_[0,2-5],{int(job) + 3}'") == ["0", "2", "7"]


def test_filters_and_order_choose_the_rows(slurm):
    first, second = slurm.submit("--hold -A red -t 9"), slurm.submit("--hold -A blue -t 10")
    assert slurm.queue(options=f"--me -u {getpass.getuser()} -t pd,R -p default") == [first, second]
    assert slurm.queue(options="-S -l") == [second, first]
    assert slurm.queue(options="-A blue") == [second]
    assert slurm.queue(options="-u somebody-else") == slurm.queue(options="-t running") == []


def test_a_finished_job_shows_only_when_its_state_is_asked_for(slurm):
    job = slurm.submit("--hold")
    slurm.lines(f"scancel {job}")
    assert slurm.queue() == slurm.lines(f"squeue -hj {job}") == []
    assert slurm.queue("%i|%T", "--states=all") == [f"{job}|CANCELLED"]


def test_other_jobs_show_in_the_queue_but_not_in_the_history(slurm, foreign_job):
    assert slurm.queue("%i %T %r") == [f"{foreign_job} PENDING PartitionDown"]
    assert slurm.lines(f"squeue -hj {foreign_job}")[0].split()[0] == foreign_job
    assert slurm.lines(f"sacct -n --name {slurm.name}") == []


def test_an_open_job_without_work_is_not_finished_and_can_be_cancelled(slurm, api, foreign_job):
    api.call("POST", f"/jobs/{foreign_job}/tasks/t/terminate")
    assert slurm.queue() == []
    assert slurm.queue("%T %r", "-t all") == ["PENDING WaitingForTasks"]
    slurm.lines(f"scancel {foreign_job}")
    assert slurm.queue("%T", "-t all") == ["CANCELLED"]


def test_a_name_cannot_forge_a_row(slurm):
    job = slurm.submit("--hold --comment 'a\n7 RUNNING\x1b[2J'")
    assert slurm.queue("%k") == slurm.history(job, "Comment") == [r"a\n7 RUNNING\x1b[2J"]


def test_sacct_has_slurms_columns(slurm):
    job = slurm.submit("--hold")
    assert slurm.lines(f"sacct -j {job}") == [
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        f"{job:12} {slurm.name[:9]}+    default                     1    PENDING      0:0 ",
    ]
    assert slurm.lines(f"sacct -j {job} -n -o nodelist%-15,stat%4") == ["None assigned   PEN+ "]
    assert slurm.lines(f"sacct -j {job} -p --delimiter=, -o jobidraw,end") == ["JobIDRaw,End,", f"{job},Unknown,"]


def test_sacct_adds_up_repeated_ids_and_keeps_to_its_period(slurm):
    first, second = slurm.submit("--hold"), slurm.submit("--hold")
    assert slurm.history(first, "JobID", f"-j {second} -j 999999999") == [first, second]
    slurm.lines(f"scancel {first}")
    slurm.await_state(first, "CANCELLED")
    named = f"sacct -XnP --clusters all -o JobIdRaw --name {slurm.name}"
    assert slurm.lines(f"{named} --starttime 2020-01-01T00:00 --endtime now") == [first, second]
    assert slurm.lines(f"{named} -S now-1hour -s CA") == [first]
    assert slurm.lines(f"{named} -S 2020-01-01 -E now-1hour") == []
    wait_for(lambda: slurm.lines(f"{named} -S now") == [second])


@pytest.mark.slow
def test_each_way_of_ending_has_its_state_and_exit_code(slurm):
    good, bad, killed = (slurm.submit(script=script) for script in ("true", "exit 3", "kill -9 $$"))
    doomed = slurm.submit(f"-d afterok:{bad}")
    hungry = slurm.submit("--mem=64", f"{sys.executable} -c 'import time; x = b\"x\" * 2**28; time.sleep(60)'")
    wait_for(lambda: slurm.queue("%i %r") == [f"{doomed} DependencyNeverSatisfied"])
    assert slurm.history(f"{good},{bad},{killed},{hungry}", "State,ExitCode") == [
        "COMPLETED|0:0",
        "FAILED|3:0",
        "FAILED|0:9",
        "OUT_OF_MEMORY|0:125",
    ]
    assert slurm.queue("%E") == [f"afterok:{bad}(failed)"]
    job, step = (line.split("|") for line in slurm.history(good, "JobID,NodeList,MaxRSS", ""))
    assert job == [good, os.uname().nodename, ""]
    assert step[0] == f"{good}.batch"
    assert int(step[2].removesuffix("K")) > 0


def test_the_id_of_a_step_selects_only_that_step(slurm):
    job, held = slurm.submit("--wait", "true"), slurm.submit("--hold --array=0-1")
    asked = (f"{job}.batch", f"{job}.batch,{job}", f"{job}.7", f"{held}.batch")
    rows = [slurm.lines(f"sacct -nP -o JobID -j {ids}") for ids in asked]
    assert rows == [[f"{job}.batch"], [job, f"{job}.batch"], [], []]


@pytest.mark.slow
def test_a_job_at_its_time_limit_is_timeout(slurm, monkeypatch):
    # `sbatch` rounds a limit up to a minute.
    call = Client.call

    def shortened(client, method, path, query=None, body=None):
        if path.endswith("/submissions"):
            body["task"]["constraints"] = {"maxWallClockTime": "PT1S"}
        return call(client, method, path, query, body)

    monkeypatch.setattr(Client, "call", shortened)
    job = slurm.submit("-t 1", "sleep 60")
    slurm.await_state(job, "TIMEOUT")
    assert slurm.queue("%t %R", "-t all") == ["TO (TimeLimit)"]


@pytest.mark.slow
def test_jobs_behind_a_full_machine_say_why_they_wait(slurm):
    running = slurm.submit("--exclusive", "sleep 60")
    slurm.await_state(running, "RUNNING")
    first, second, after = slurm.submit(), slurm.submit(), slurm.submit(f"-d afterany:{running}")
    assert slurm.queue("%i %R") == [
        f"{first} (Resources)",
        f"{second} (Priority)",
        f"{after} (Dependency)",
        f"{running} {os.uname().nodename}",
    ]
    assert slurm.lines("sinfo -h -p default -o %T") == ["allocated"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("squeue -j 999999999", "Invalid job id specified"),
        ("squeue -j 1_[2", "Invalid job id 1_[2"),
        ("squeue -t sleepy", "Invalid job state specified: SLEEPY"),
        ("squeue -o %~", "Invalid format specification: %~"),
        ("squeue -O colour", "Invalid format specification: colour"),
        ("squeue --json", "--json is not served by Batchyard. Use --format"),
        ("squeue --colour", "--colour not recognized"),
        ("squeue -w a[1", "Invalid hostlist"),
        ("sacct -o JobID,Colour", 'Invalid field requested: "Colour"'),
        ("sacct -S soon", "Invalid time specification: 'soon'"),
        ("sacct -S now -E now-1day", "the start time is after the end time"),
        ("sinfo -t sleepy", "Invalid node state specified"),
    ],
)
def test_bad_input_is_named(slurm, line, cause):
    assert cause in slurm.error(line)


@pytest.mark.parametrize(
    ("seconds", "short", "long"),
    [(5, "0:05", "00:00:05"), (600, "10:00", "00:10:00"), (3723, "1:02:03", "01:02:03"), (93784, *["1-02:03:04"] * 2)],
)
def test_durations_are_written_as_slurm_writes_them(seconds, short, long):
    assert (values.short_duration(seconds), values.duration(seconds)) == (short, long)


@pytest.mark.parametrize("text", ["2026-03-01T09:30", "2026-03-01T09:30:00", "03/01/26-09:30", "030126-09:30:00"])
def test_times_are_read_in_the_local_zone(text):
    assert values.read_instant(text) == time.mktime((2026, 3, 1, 9, 30, 0, 0, 0, -1))


def test_the_commands_import_no_library():
    modules = ", ".join(f"batchyard.slurm.query.{name}" for name in ("squeue", "sacct", "scancel", "sinfo", "scontrol"))
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"httpx", "msgspec", "click", "rich", "asyncio"} & set(loaded)


@pytest.mark.parametrize("command", [squeue, sacct, sinfo])
def test_the_manual_lists_every_field(command):
    page = (Path(__file__).parents[3] / "docs/reference/slurm-queue.md").read_text()
    section = page.split(f"## `{command.__name__.rpartition('.')[2]}`\n")[1].split("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|") and "--format" not in line]
    listed = set(" ".join(re.findall("`(.*?)`", " ".join(rows))).split())
    fields = squeue.fields(str) if command is squeue else command.FIELDS
    letters = {f"%{field.letter}" for field in fields if getattr(field, "letter", "")}
    assert listed == letters | {field.name for field in fields}


@pytest.mark.slow
def test_every_field_can_be_shown_for_every_kind_of_job(slurm, api, foreign_job):
    api.call("POST", "/pools", body={"id": slurm.name, "targetDedicatedNodes": 2})
    try:
        gang, held = slurm.submit(f"-N2 -p {slurm.name}", "exit 4"), slurm.submit("--hold -a 1-2")
        slurm.await_state(gang, "FAILED")
        assert slurm.history(gang, "NNodes,NCPUS,AllocNodes,ExitCode") == ["2|2|2|4:0"]
        names = ",".join(field.name for field in squeue.fields(str))
        assert len(slurm.lines(f"squeue -h -t all -n {slurm.name} -O {names}")) == 3
        assert len(slurm.history(f"{gang},{held},{foreign_job}", "all", "")) == 4
        assert len(slurm.lines(f"scontrol -o show job {gang},{held},{foreign_job}")) == 3
        assert len(slurm.lines(f"sinfo -h -p {slurm.name} -o %all")) == 1
    finally:
        api.call("DELETE", f"/pools/{slurm.name}")
