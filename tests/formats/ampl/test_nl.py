import re

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.mpec import Complementarity, complements

from halfstep.formats.ampl import ComplementarityModel, read_nl, write_sol
from halfstep.formats.ampl.graph import MAX_HEIGHT
from halfstep.formats.ampl.operators import OPERATORS, REDUCTIONS

# With d = 2 x0 + x1 ** 2 and e = 3 d + sin(d): e + x0 ⟂ x0 >= 0, and d * x1 + x0 + 5 = 4.
SAMPLE = """g3 1 1 0\t# problem sample
 2 2 0 0 1
 2 0 0 1 0 0
 0 0
 2 0 0
 0 0 0 1
 0 0 0 0 0
 4 0
 0 0
 0 2 0 0 0
S0 1 priority
0 7
V2 1 0
0 2
o5
v1
n2
V3 1 0
2 3
o41
v2
C0
v3
C1\t#balance
o54
3
o2
v2
v1
n5
n0
d1
0 0.5
x2
0 1.5
1 -1
r
5 1 1
4 4
b
2 0
3
k1
2
J0 2
0 1
1 0
J1 2
0 1
1 0
"""


@pytest.fixture
def read_text(tmp_path):
    def read_model(text):
        (tmp_path / "model.nl").write_bytes(text.encode())
        return read_nl(tmp_path / "model.nl")

    return read_model


def replace_expression(expression):
    return SAMPLE.replace("C0\nv3\n", f"C0\n{expression}\n")


def assert_exact_jacobian(evaluate, jacobian, x):
    expected = [(evaluate(x + step) - evaluate(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(jacobian.toarray().T, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "text", [SAMPLE, SAMPLE.replace("\n", "\r\n"), "\ufeff" + SAMPLE.replace("\no", "\n\n o")]
)
def test_nested_defined_variables(read_text, text):
    problem, x = ComplementarityModel(read_text(text)), np.array([0.3, 0.7])
    d = 2 * x[0] + x[1] ** 2
    np.testing.assert_allclose(problem.evaluate(x), [3 * d + np.sin(d) + x[0], d * x[1] + x[0] + 1])
    assert_exact_jacobian(problem.evaluate, problem.compute_jacobian(x), x)
    assert (problem.x0.tolist(), problem.lower.tolist()) == ([1.5, -1], [0, -np.inf])


@pytest.mark.parametrize("code", [*OPERATORS, *REDUCTIONS])
def test_derivative_of_each_operator(read_text, code):
    operands = ["v0", "v1", "v2"][: OPERATORS[code].arity if code in OPERATORS else 3]
    expression = "\n".join([f"o{code}", *["3"] * (code in REDUCTIONS), *operands])
    graph, x = read_text(replace_expression(expression)).graph, np.array([0.7 + (code == 52), 0.3])
    assert_exact_jacobian(graph.evaluate, graph.compute_jacobian(x), x)


@pytest.mark.parametrize("writer", ["nl", "nl_v1"])
def test_values_match_pyomo(tmp_path, writer):
    model = pyo.ConcreteModel()
    x, y = model.x, model.y = pyo.Var(initialize=0.7), pyo.Var(initialize=0.3)
    model.shared = pyo.Expression(expr=2 * x + y**2 + 1)
    model.nested = pyo.Expression(expr=model.shared * y - 3 * model.shared)
    names = "log log10 sin cos tan sinh cosh tanh asin acos atan exp sqrt asinh atanh ceil floor"
    expressions = [getattr(pyo, name)(x * y) for name in names.split()]
    expressions += [pyo.acosh(1 + x), abs(y - x), x**y, 2**x, x / y, -(x * y), (x - 1) ** 3]
    expressions += [model.nested**2, model.nested + model.shared, x * y + x**2 + y**2 + 4 * x]
    tests = x <= y, y < x, x == y, pyo.inequality(0, x, 1), pyo.inequality(0, x, 0.5)
    expressions += [pyo.Expr_if(test, x**2, pyo.sqrt(y)) for test in tests]
    model.rows = pyo.Constraint(range(len(expressions)), rule=lambda _, k: expressions[k] == 1)
    model.write(str(tmp_path / "model.nl"), writer, io_options={"symbolic_solver_labels": True})

    parsed = read_nl(tmp_path / "model.nl")
    values = parsed.graph.evaluate(parsed.x0) + parsed.linear_part @ parsed.x0 - parsed.row_lower
    expected = [pyo.value(model.find_component(name).body) - 1 for name in parsed.row_names]
    np.testing.assert_allclose(values, expected, atol=1e-14)
    assert_exact_jacobian(
        parsed.graph.evaluate, parsed.graph.compute_jacobian(parsed.x0), parsed.x0
    )


def test_branch_that_is_not_taken_may_be_undefined(read_text):
    graph = read_text(replace_expression("o35\no22\nv1\nn0\no2\nv0\nv0\no39\nv1")).graph
    assert graph.evaluate(np.array([3.0, -1]))[0] == 9
    assert graph.compute_jacobian(np.array([3.0, -1])).toarray()[0].tolist() == [6, 0]


def test_slack_variables_are_eliminated(tmp_path):
    model = pyo.ConcreteModel()
    x, y = model.x, model.y = pyo.Var(), pyo.Var()
    model.first = Complementarity(expr=complements(x >= 0, x**2 + y >= 1))
    model.second = Complementarity(expr=complements(y - x >= 0, 2 * y - 4 >= 0))
    pyo.TransformationFactory("mpec.nl").apply_to(model)
    model.write(str(tmp_path / "model.nl"))
    problem = ComplementarityModel(read_nl(tmp_path / "model.nl"))
    assert (len(problem.model.x0), problem.lower.tolist()) == (5, [0, 2])
    assert problem.evaluate(np.array([3.0, 5])).tolist() == [13, 2]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("g3", "b3", "binary .nl files are not supported"),
        ("g3", "hello", "line 1: a text .nl file starts with 'g'"),
        (" 2 2 0 0 1", " 2000000000 2 0 0 1", "line 2: the header declares 2000000004"),
        (" 0 0 0 1", " 0 1 0 1", "line 6: external functions are not supported"),
        ("o41", "o64", "line 20: the operator o64 is not supported"),
        ("o41", "o0", "line 21: the expression lacks an operand"),
        ("o54\n3", "o54\n2", "line 30: the expression ends here"),
        ("n5", "n5,5", "line 30: expected a number, got '5,5'"),
        ("n5", "nnan", "line 30: expected a number, got 'nan'"),
        ("v3", "v4", "line 23: a variable's index must be an integer from 0 to 3, got 4"),
        ("o41\nv2", "o41\nv3", "line 21: a defined variable is used before its V segment"),
        ("C0", "C1", "the segment C0 occurs 0 times"),
        ("x2", "x3", "line 34: the x segment has 2 lines, expected 3"),
        ("b\n2 0", "b\n0 2 1", "line 41: the interval from 2.0 to 1.0 is empty"),
        ("J1 2\n0 1\n1 0\n", "", "the J segments have 2; the file may be truncated"),
    ],
)
def test_errors_name_the_line(read_text, old, new, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        read_text(SAMPLE.replace(old, new, 1))


def test_nesting_has_a_limit(read_text, monkeypatch):
    graph = read_text(replace_expression("o16\n" * 2001 + "v0")).graph
    assert MAX_HEIGHT > 2001
    assert graph.evaluate(np.array([2.0, 0]))[0] == -2
    monkeypatch.setattr("halfstep.formats.ampl.graph.MAX_HEIGHT", 100)
    with pytest.raises(ValueError, match="nested beyond the limit of 100 levels"):
        read_text(replace_expression("o16\n" * 101 + "v0"))


def test_names_must_match_the_model(read_text, tmp_path):
    (tmp_path / "model.col").write_text("only\n")
    with pytest.raises(ValueError, match=r"model\.col: the file has 1 names, but the model has 2"):
        read_text(SAMPLE)


def test_every_truncation_is_rejected(read_text):
    for length in range(len(SAMPLE)):
        with pytest.raises(ValueError, match=r"model\.nl"):
            read_text(SAMPLE[:length])


def mutate_text(text, rng):
    replacements = [*"0123459-.eonvCVJSrbxkd# \t\n\0é", "", "1e999", "9" * 30, "-1", "o54", "o35"]
    for _ in range(rng.integers(1, 4)):
        parts = text.splitlines(keepends=True) if rng.random() < 0.4 else re.split(r"(\d+|.)", text)
        k, other = rng.integers(len(parts), size=2)
        edits = "", parts[other], parts[k] + parts[other], replacements[other % len(replacements)]
        parts[k] = edits[min(rng.integers(6), 3)]
        text = "".join(parts)
    return text


def test_mutated_files_are_read_or_rejected(read_text):
    rng, read_count, mutation_count = np.random.default_rng(0), 0, 400
    for _ in range(mutation_count):
        try:
            with np.errstate(all="ignore"):
                problem = ComplementarityModel(read_text(mutate_text(SAMPLE, rng)))
                assert problem.compute_jacobian(problem.x0).shape == (len(problem.x0),) * 2
                assert len(problem.expand_point(problem.x0)) == len(problem.model.x0)
            read_count += 1
        except ValueError as error:
            if not re.search(r"model\.nl|the model is not square", str(error)):
                raise
    assert 0 < read_count < mutation_count


def test_sol_file_repeats_the_options_and_the_tolerance(read_text, tmp_path):
    model = read_text(SAMPLE.replace("g3 1 1 0", "g3 1 3 0 1e-5"))
    write_sol(tmp_path / "model.sol", model, "done", np.array([0.1, 2]), 0)
    expected = "done,,Options,5,1,3,0,2,0,2,2,1e-5,0.1,2.0,objno 0 0"
    assert (tmp_path / "model.sol").read_text().splitlines() == expected.split(",")
