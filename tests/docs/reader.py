"""Does what a page says, in a scratch folder that has the clone's examples."""

import os
import re
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from ruamel.yaml import YAML

from tests.docs.manual import ROOT
from tests.support.background import stop_background
from tests.support.waiting import wait_for

# Each is given a terminal of its own, and is ready when it has printed its address.
SERVICES = ("batchyard serve", "batchyard coordinator")
_UNNAMED = {"yaml": "job.yaml", "python": "program.py"}


class Reader:
    def __init__(self, home):
        self.home, self.folder, self.data = home, home / "clone", home / "data"
        shutil.copytree(ROOT / "examples", self.folder / "examples", ignore=shutil.ignore_patterns("outputs"))
        # Nothing else is passed on, so that no command finds the developer's server or browser.
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(home),
            "TMPDIR": str(home),
            "LANG": "C.UTF-8",
            "BATCHYARD_DATA": str(self.data),
        }
        self._services = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self._services:
            service.terminate()
        with ExitStack() as cleanup:
            cleanup.callback(stop_background, self.data)
            for service in self._services:
                cleanup.callback(service.kill)
                cleanup.callback(service.wait, 60)

    def follow(self, blocks):
        """Return the output. A file that a later block names is only saved; any other is run too."""
        output = ""
        for position, block in enumerate(blocks):
            name = block.file_name or _UNNAMED.get(block.language)
            if name:
                (self.folder / name).write_text(block.text)
            if not (block.file_name and any(name in later.text for later in blocks[position + 1 :])):
                print(f"Running {block}")
                output += self._run(block, name)
        return output

    def shell(self, script):
        """Every line must succeed. Variables last until the next script, as in one terminal."""
        variables = self.home / "variables"
        command = ["bash", "-aeuo", "pipefail", "-c", f'{script}\nenv -0 > "$0"', variables]
        with self._start(command, subprocess.PIPE) as process:
            try:
                output = process.communicate()[0]
            finally:
                process.terminate()
        assert process.returncode == 0, f"{script}\nexited with {process.returncode}:\n{output}"
        assert "Traceback" not in output, output
        self.environment = dict(entry.split("=", 1) for entry in variables.read_text().split("\0") if entry)
        return output

    def start_service(self, line):
        # The usual port may be in use.
        line = line.replace("batchyard serve", "batchyard serve --port 0")
        log = self.home / f"service-{len(self._services)}.log"
        with log.open("w") as output:
            service = self._start(["bash", "-c", f"exec {line}"], output)
        self._services.append(service)
        wait_for(lambda: service.poll() is not None or re.search(r"127\.0\.0\.1:[1-9]", log.read_text()), 60)
        assert service.poll() is None, log.read_text()
        return log.read_text()

    def _run(self, block, name):
        match block.language:
            case "sh" if block.text.startswith(SERVICES):
                assert block.text.count("\n") == 1, f"{block}: nothing can follow a command that does not return"
                return self.start_service(block.text)
            case "sh":
                return self.shell(block.text)
            case "yaml" if name == "prometheus.yml":
                return self._scrape(YAML(typ="safe").load(block.text))
            case "yaml":
                return self.shell(f"batchyard run {name}")
            case "python":
                assert not re.search(r"def test_", block.text), f"{block}: no command runs this test"
                return self.shell(f"python {name}")
            case "c":
                return self._autoscale(block.text)
        raise AssertionError(f"{block}: fence it, and mark it sh, yaml, python, or text if it is only output")

    def _scrape(self, settings):
        (job,) = settings["scrape_configs"]
        token = (self.folder / job["authorization"]["credentials_file"]).read_text().strip()
        endpoint = (self.data / "endpoint").read_text().splitlines()[0]
        request = urllib.request.Request(f"{endpoint}/metrics", headers={"Authorization": f"Bearer {token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.read().decode()

    def _autoscale(self, formula):
        job = {"pool": {"autoScaleFormula": formula}, "tasks": [{"commandLine": "true"}]}
        YAML().dump(job, self.folder / "formula.yaml")
        return self.shell("batchyard run formula.yaml")

    def _start(self, command, output):
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **streams)
