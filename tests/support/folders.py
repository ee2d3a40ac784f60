"""Small trees of text files, and the scripts of tasks that write them."""

import shlex

from batchyard.cli.files.file_selection import OUTPUTS_MARK


def shell(script, **settings):
    return {"commandLine": shlex.join(["sh", "-c", script]), **settings}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and path.name != OUTPUTS_MARK)
    return {str(path.relative_to(root)): path.read_text() for path in files}
