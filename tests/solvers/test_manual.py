import re
from pathlib import Path

import pytest

import solvers

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/solver{topic}.md" for topic in ("", "-parameters", "-models", "-events", "-sensitivities"))],
)
def test_the_examples_run_and_print_what_they_say(page, capsys, monkeypatch, kernel_on_host):
    prepared = solvers.api._prepared
    monkeypatch.setattr(solvers.api, "_prepared", lambda arguments: prepared(arguments | kernel_on_host))
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    scope = {**vars(solvers), "np": pytest.importorskip("numpy")}
    exec(code, scope)
    assert scope["sol"].ok.all()
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
