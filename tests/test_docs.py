"""The examples in the manual run."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CODE_BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.usefixtures("command_on_path")
@pytest.mark.parametrize("page", CODE_BLOCKS)
def test_examples_print_documented_output(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = [
        block for block in CODE_BLOCKS[page] if "pyspiel" not in block or find_spec("pyspiel")
    ]
    code = "\n".join(blocks)
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
    if blocks != CODE_BLOCKS[page]:
        pytest.skip("the OpenSpiel example was omitted; OpenSpiel has no build for Python 3.15")


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_gallery_shows_example(path):
    gallery = (ROOT / "docs/gallery.md").read_text("utf-8")
    assert f"python examples/{path.name}\n" in gallery
    if "savefig" in path.read_text("utf-8"):
        assert f"](pictures/{path.stem}.png)" in gallery
        assert (ROOT / f"docs/pictures/{path.stem}.png").stat().st_size < 45_000
