"""Run pages of the manual, and write what they print and draw back into them.

Usage: python docs/refresh.py docs/PAGE.md ...

A ``text`` block directly after a ``python`` block is that block's output. A picture that the code
saves is kept if the page shows it. Read the prose again afterwards, since it may quote the output.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib

EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL)


def refresh(page: Path) -> None:
    names: dict[str, object] = {}

    def with_new_output(example: re.Match[str]) -> str:
        code, old_output = example.groups()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), names)
        if old_output is None:
            return example.group()
        output = "\n".join(line.rstrip() for line in printed.getvalue().splitlines())
        return f"```python\n{code}```\n\n```text\n{output}\n```\n"

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = EXAMPLE.sub(with_new_output, page.read_text("utf-8"))
        for picture in Path().glob("*.png"):
            if f"]({picture.name})" in text:
                shutil.copy(picture, page.parent)
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    matplotlib.use("Agg")
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())
