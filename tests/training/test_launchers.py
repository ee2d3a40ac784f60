"""Commands that are launchers."""

import shlex

import pytest

from batchyard.training.launchers import is_launcher, with_accelerate_on_cpus

OPTIONS = "--cpu --main_process_ip 10.0.0.1 --main_process_port 7000"


@pytest.mark.parametrize(
    "line",
    [
        "torchrun x.py",
        "/opt/bin/torchrun --nproc-per-node gpu x.py",
        "python -m torch.distributed.run x.py",
        "sh -c 'cd src && accelerate launch x.py'",
        "python3 -m accelerate.commands.launch x.py",
    ],
)
def test_a_launcher_is_known_behind_a_shell_or_python(line):
    assert is_launcher(line)


@pytest.mark.parametrize("line", ["python torchrun.py", "python torchrun/x.py", "python x.py --no-torchrun"])
def test_a_name_that_resembles_a_launcher_is_none(line):
    assert not is_launcher(line)


@pytest.mark.parametrize(
    "line",
    [
        "accelerate launch{} --num_processes 2 x.py '' 'a b'",
        "env A=1 /opt/bin/accelerate-launch{} x.py",
        "uv run accelerate launch{} x.py",
        "/usr/bin/python3 -u -m accelerate.commands.launch{} x.py",
        "bash -ec 'cd src && A=1 exec accelerate launch{} x.py | tee log' name",
        "accelerate launch --multi_gpu x.py",
        "echo accelerate launch x.py",
        "python x.py ';' accelerate launch x.py",
        """sh -c 'echo "then; accelerate launch x.py"'""",
    ],
)
def test_accelerate_launch_gets_options_only_where_it_is_the_command(line):
    given, expected = (shlex.split(line.format(options)) for options in ("", f" {OPTIONS}"))
    assert with_accelerate_on_cpus(given, "10.0.0.1", "7000") == expected
