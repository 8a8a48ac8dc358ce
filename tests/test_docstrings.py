"""Each public function and class documents its arguments, and its examples run."""

import doctest
import inspect
import re

import pytest

import halfstep
import halfstep.optax
import halfstep.torch

MODULES = [halfstep, halfstep.analysis, halfstep.plot, halfstep.torch, halfstep.optax]
PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if callable(getattr(module, name))
}
# Users receive or implement these types, but never construct them.
RETURNED_TYPES = {
    *("Iterate", "Method", "Progress", "Status"),
    *("Bracket", "Constants", "Diagnosis", "Finding", "Verdict"),
    *("SingleCall", "SingleCallState"),
}


def is_called_by_users(public_object):
    is_result = inspect.isclass(public_object) and issubclass(public_object, halfstep.Result)
    return not is_result and public_object.__name__ not in RETURNED_TYPES


def parse_sections(docstring):
    """Return the text of each Google-style section, by its title."""
    return dict(re.findall(r"^(\w+):\n((?:    .*\n|\n)+)", f"{docstring}\n", re.MULTILINE))


@pytest.mark.parametrize("name", [k for k, v in PUBLIC_OBJECTS.items() if is_called_by_users(v)])
def test_docstring_has_arguments_result_and_example(name):
    public_object = PUBLIC_OBJECTS[name]
    sections = parse_sections(inspect.cleandoc(public_object.__doc__ or ""))
    documented = re.findall(r"^    \**(\w+):", sections.get("Args", ""), re.MULTILINE)
    assert sorted(documented) == sorted(inspect.signature(public_object).parameters)
    assert inspect.isclass(public_object) or "Returns" in sections
    assert ">>>" in sections.get("Examples", "")


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_examples_print_documented_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    for example in doctest.DocTestFinder().find(PUBLIC_OBJECTS[name], name, globs={}):
        doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert not report, "".join(report)
