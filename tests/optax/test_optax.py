from itertools import islice
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import halfstep as hs
import halfstep.optax as ho

METHODS = {"peg": ho.past_extra_gradient, "rg": ho.reflected_gradient, "og": ho.optimistic_gradient}
A = np.random.default_rng(0).normal(size=(3, 4))
START = {"x": np.array([0.3, -0.2, 0.1]), "y": np.array([0.1, 0.2, 0.3, 0.4])}
MAXIMIZE_MASK = {"x": False, "y": True}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def compute_saddle_loss(p):
    return p["x"] @ A @ p["y"] + (p["x"] ** 4 + 2 * p["x"]).sum() - jnp.exp(p["y"]).sum()


def evaluate_operator(p):
    return {"x": A @ p["y"] + 4 * p["x"] ** 3 + 2, "y": np.exp(p["y"]) - A.T @ p["x"]}


def run_steps(optimizer, loss, params, step_count, observe=lambda state, params: params):
    """Return the output of `observe` after each step. The scan also checks for fixed dtypes."""

    def take_step(carry, _):
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), observe(state, params)

    params = jax.tree.map(jnp.asarray, params)
    return jax.lax.scan(take_step, (params, optimizer.init(params)), length=step_count)[1]


def assert_near(actual, expected, tolerance=1e-13):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 0, tolerance), actual, expected)


def stack_trees(points):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *points)


def get_last_step(trajectory):
    return jax.tree.map(lambda leaf: leaf[-1], trajectory)


@pytest.mark.parametrize("domain", [None, {"x": hs.Box(-0.4, 1), "y": hs.Simplex()}, hs.Ball(0.7)])
@pytest.mark.parametrize("method", METHODS)
def test_matches_iterate_step_for_step(method, domain):
    optimizer = METHODS[method](
        optax.sgd(0.1), maximize=MAXIMIZE_MASK, domain=domain, average="uniform"
    )
    leading, base, average = run_steps(
        optimizer,
        compute_saddle_loss,
        START,
        30,
        lambda s, p: (p, optimizer.base_weights(s, p), optimizer.averaged_weights(s, p)),
    )
    states = list(
        islice(
            hs.iterate(evaluate_operator, START, domain=domain, method=method, step_size=0.1), 31
        )
    )
    assert_near(leading, stack_trees([state.leading for state in states[1:]]))
    assert_near(base, stack_trees([state.base for state in states[:30]]))
    mean = jax.tree.map(lambda a: a.mean(0), stack_trees([state.leading for state in states[:30]]))
    assert_near(get_last_step(average), hs.sets.resolve_domain(domain).prox(mean))


def test_matches_pytorch_optimizer():
    import torch

    import halfstep.torch as ht

    x, y = (torch.tensor(START[key], requires_grad=True) for key in "xy")
    sets = {"x": hs.Box(-0.4, 1), "y": hs.Simplex()}
    groups = [{"params": [x], "domain": sets["x"]}, {"params": [y], "domain": sets["y"]}]
    reference = ht.PastExtraAdam(groups, 0.05, average=0.9)
    for _ in range(20):
        x.grad, y.grad = map(
            torch.tensor, evaluate_operator({"x": x.data.numpy(), "y": y.data.numpy()}).values()
        )
        reference.step()
    optimizer = ho.past_extra_adam(
        0.05, maximize=lambda p: MAXIMIZE_MASK, domain=hs.Product(sets), average=0.9
    )
    with reference.averaged_weights():
        assert_near(
            get_last_step(
                run_steps(optimizer, compute_saddle_loss, START, 20, optimizer.averaged_weights)
            ),
            {"x": x.data, "y": y.data},
            1e-6,
        )


def test_past_gradient_starts_at_zero_and_extrapolation_uses_current_lr():
    optimizer = ho.past_extra_gradient(optax.sgd(lambda t: jnp.where(t == 0, 0.1, 0.01)))
    assert_near(
        run_steps(optimizer, lambda x: x**4 / 4, 1.0, 2), np.array([0.8, 0.9 - 2 * 0.01 * 0.8**3])
    )


def test_past_extra_adam_converges_on_x_times_y():
    optimizer = ho.past_extra_adam(0.01, maximize=(False, True))
    assert_near(
        get_last_step(run_steps(optimizer, lambda p: p[0] * p[1], (1.0, 1.0), 20_000)), (0, 0), 1e-5
    )


@pytest.mark.parametrize(
    "inner",
    [
        optax.adam(0.2, b1=0),
        optax.amsgrad(optax.constant_schedule(0.2), b1=0.5),
        optax.rmsprop(0.2),
        optax.partition({"a": optax.adam(0.2, b1=0), "b": optax.lion(0.1)}, ("a", "a", "b")),
    ],
)
def test_adaptive_inner_converges_on_coupling_sets(inner):
    targets = np.array([[2.5, 2.3, 1.0]]), np.array([0.0, 4.8, 1.4])
    optimizer = ho.past_extra_gradient(inner, domain=(hs.Simplex(axis=1), hs.Ball(1), None))
    start = np.array([[0.2, 0.3, 0.5]]), np.zeros(3), np.zeros(2)
    final_params = get_last_step(
        run_steps(
            optimizer, lambda p: sum(((p[i] - targets[i]) ** 2).sum() for i in (0, 1)), start, 200
        )
    )
    assert_near(final_params[:2], (np.array([[0.6, 0.4, 0]]), np.array([0, 0.96, 0.28])), 1e-5)


def test_projection_function_receives_parameter_tree():
    def project(p):
        return {"y": p["y"], "x": jnp.clip(p["x"], -0.4, 1)}

    with_function, with_set = (
        run_steps(
            ho.past_extra_gradient(optax.sgd(0.1), maximize=MAXIMIZE_MASK, domain=domain),
            compute_saddle_loss,
            START,
            9,
        )
        for domain in (project, {"x": hs.Box(-0.4, 1), "y": None})
    )
    assert_near(with_function, with_set)


def test_composes_with_chain_and_multi_steps():
    optimizer = ho.past_extra_gradient(optax.sgd(0.1), maximize=MAXIMIZE_MASK, average=0.5)
    wrapped = optax.MultiSteps(optax.chain(optax.clip(99), optimizer), 2, accumulator_dtype=float)
    expected = get_last_step(
        run_steps(optimizer, compute_saddle_loss, START, 4, optimizer.base_weights)
    )
    assert_near(
        get_last_step(run_steps(wrapped, compute_saddle_loss, START, 8, optimizer.base_weights)),
        expected,
    )


def test_bfloat16_dtype_is_preserved_and_average_accumulates_in_float32():
    optimizer = ho.past_extra_gradient(optax.sgd(1 / 256), domain=hs.Box(0, 1), average="uniform")
    average = run_steps(optimizer, lambda x: -x, jnp.bfloat16(0), 1024, optimizer.averaged_weights)
    assert average.dtype == jnp.bfloat16
    assert average[-1] == 0.875


def test_external_edits_are_preserved_and_format_1_state_resumes():
    """The leaves, in order, are format 1: a checkpoint holds them under these names."""
    optimizer = ho.past_extra_gradient(optax.sgd(0.01), average="uniform")
    assert ho.SingleCallState._fields == (
        "format",
        "inner",
        "lag",
        "base_lag",
        "average",
        "average_mass",
    )
    state = jax.tree.structure(optimizer.init(5.0)).unflatten(map(np.array, [1, 0.01, 5.0, 1.0]))
    update, state = optimizer.update(1.0, state, 1.0)
    assert_near((1 + update, optimizer.averaged_weights(state, 0.99)), (0.99, 3))
    assert (state.format, optimizer.init(5.0).format) == (1, 2)


STORED_INNERS = {"peg": optax.adam(0.01), "rg": optax.rmsprop(0.01), "og": optax.sgd(0.01, 0.5)}


def build_stored_run(method):
    domain = {"x": hs.Ball(0.3), "y": hs.Simplex()}
    optimizer = METHODS[method](STORED_INNERS[method], domain=domain, average=0.9)
    params = jax.tree.map(jnp.asarray, START)
    return optimizer, (params, optimizer.init(params))


def advance_stored_run(update, params, state):
    for _ in range(5):
        updates, state = update(jax.tree.map(lambda p: 2 * p + 3, params), state, params)
        params = optax.apply_updates(params, updates)
    return params, state


@pytest.mark.parametrize("method", METHODS)
def test_format_1_resumes_bit_identically(method):
    """Release 0.1 wrote the file, after five steps and five more: never regenerate it."""
    optimizer, template = build_stored_run(method)
    tree = jax.tree.structure(template)
    with np.load(Path(__file__).parents[1] / "stored/optax-format-1.npz") as file:
        start, eager_end, jit_end = (
            tree.unflatten(
                [jnp.asarray(file[f"{method}-{key}-{i}"]) for i in range(tree.num_leaves)]
            )
            for key in ("start", "eager", "jit")
        )
    assert_near(advance_stored_run(optimizer.update, *start), eager_end, 0)
    # `make test` disables XLA's optimizations, whose fused multiply-adds decide the last bit.
    update = jax.jit(optimizer.update, compiler_options={"xla_backend_optimization_level": 3})
    assert_near(advance_stored_run(update, *start), jit_end, 0)


@pytest.mark.parametrize(
    "inner",
    [
        optax.rmsprop(0.05, momentum=0.5),
        optax.adam(0.05, eps=1e-3),
        optax.adamax(0.05),
        optax.sign_sgd(0.05),
        optax.noisy_sgd(100.0, eta=1e-14, key=0),
    ],
)
def test_inner_scaling_is_removed_on_ball_with_small_gradients(inner):
    optimizer, gradient = (
        ho.past_extra_gradient(inner, domain=hs.Ball(1)),
        np.array([1e-4, 3e-4, 0]),
    )
    final_params = run_steps(optimizer, lambda p: p @ gradient, np.zeros(3), 1000)[-1]
    assert_near(final_params, -gradient / np.linalg.norm(gradient), 1e-3)


def test_invalid_inner_is_detected_when_init_is_traced():
    with pytest.raises(ValueError, match="change the solution"):
        jax.jit(ho.past_extra_gradient(optax.lamb(0.1), domain=hs.Ball()).init)(START)

    def init_state(lr):
        return ho.past_extra_gradient(optax.lion(lr), domain=hs.Ball()).init(jnp.zeros(2))

    assert jnp.isnan(jax.jit(init_state)(0.1).lag).all()


def test_constant_added_to_losses_does_not_change_simplex_iterates():
    optimizer = ho.past_extra_adam(0.05, domain=hs.Simplex())
    offsets = jnp.array([0.0, 1000.0])
    unshifted, shifted = jax.vmap(
        lambda offset: run_steps(optimizer, lambda p: p @ (p + offset), START["y"], 10)
    )(offsets)
    assert_near(shifted, unshifted, 1e-9)


def test_inject_hyperparams_matches_plain_schedule():
    schedule = optax.linear_schedule(0.0, 0.125, 4)
    options = {"maximize": MAXIMIZE_MASK, "domain": {"x": None, "y": hs.Simplex()}, "average": 0.5}
    optimizer = ho.past_extra_adam(schedule, **options)
    injected = optax.inject_hyperparams(ho.past_extra_adam)(schedule, **options)
    actual, expected = (
        run_steps(each, compute_saddle_loss, START, 8, optimizer.averaged_weights)
        for each in (injected, optimizer)
    )
    assert_near(actual, expected)


def test_partition_and_masked_match_separate_optimizers():
    start = {"x": {"a": START["x"]}, "y": START["y"]}
    options = {"maximize": {"x": {"a": False}, "y": True}, "average": 0.5}
    first = ho.past_extra_adam(0.1, **options, domain={"x": {"a": hs.Box(0, 1)}, "y": None})
    second = ho.optimistic_gradient(optax.sgd(0.1), **options, domain=hs.Box(-1, 0.5))

    def run_optimizer(optimizer, observer, select_state=lambda state: state):
        def observe(state, p):
            state = select_state(state)
            return p, observer.base_weights(state, p), observer.averaged_weights(state, p)

        return run_steps(optimizer, lambda p: p["x"]["a"].sum() + p["y"].sum(), start, 4, observe)

    partitioned = optax.partition({"first": first, "second": second}, {"x": "first", "y": "second"})
    masked = optax.masked(second, {"x": False, "y": True})
    for key, actual, expected in [
        (
            "x",
            run_optimizer(partitioned, first, lambda state: state.inner_states["first"]),
            run_optimizer(first, first),
        ),
        ("y", run_optimizer(masked, second), run_optimizer(second, second)),
    ]:
        assert_near([point[key] for point in actual], [point[key] for point in expected])
        other_key = "y" if key == "x" else "x"
        assert_near(actual[1][other_key], actual[0][other_key], 0)


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"inner": optax.adam}, TypeError, "inner must be"),
        (
            {"inner": optax.MultiSteps(optax.sgd(1), 2).gradient_transformation()},
            ValueError,
            "around",
        ),
        ({"inner": optax.lion(1), "domain": hs.Ball()}, ValueError, "change the solution"),
        ({"maximize": "y"}, TypeError, "maximize must hold"),
        ({"maximize": {"y": True}}, ValueError, "maximize must be a prefix"),
        ({"domain": {"y": hs.Simplex()}}, ValueError, "domain must be a prefix"),
        ({"domain": hs.Simplex()}, ValueError, "ambiguous"),
        ({"domain": hs.L1()}, TypeError, "add a penalty"),
        ({"average": 2}, ValueError, "average must be"),
    ],
)
def test_invalid_options_are_rejected(options, error, pattern):
    with pytest.raises(error, match=pattern):
        ho.past_extra_gradient(**{"inner": optax.sgd(1), **options}).init(START)


def test_invalid_calls_are_rejected():
    optimizer = ho.past_extra_adam()
    with pytest.raises(ValueError, match="needs the parameters"):
        optimizer.update(START, optimizer.init(START))
    with pytest.raises(ValueError, match="averaging is disabled"):
        optimizer.averaged_weights(optimizer.init(START), START)
    with pytest.raises(TypeError, match="one SingleCallState"):
        optimizer.base_weights(START, optimizer.init(START))


def test_dict_options_match_module_fields_and_unfiltered_module_is_accepted():
    equinox = pytest.importorskip("equinox")

    class Model(equinox.Module):
        weight: jax.Array
        activation: object
        multiplier: jax.Array

    model = Model(jnp.ones(()), jnp.tanh, jnp.ones(()))
    optimizer = ho.past_extra_gradient(
        optax.sgd(0.25),
        maximize={"multiplier": True, "weight": False},  # not in the order of the fields
        domain={"multiplier": hs.Box(0, 1.375), "weight": None},
    )
    params = equinox.filter(model, equinox.is_array)
    updates, state = optimizer.update(params, optimizer.init(params), model)
    model = equinox.apply_updates(model, updates)
    base = optimizer.base_weights(state, model)
    assert (model.weight, model.multiplier) == (0.5, 1.375)
    assert (base.weight, base.activation, base.multiplier) == (0.75, jnp.tanh, 1.25)
