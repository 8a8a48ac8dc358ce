"""The public constructors, one for each update rule in methods/training.py."""

from typing import Any

import optax

from ..methods import training
from .transforms import SingleCall, build_single_call


# The options are spelled out in each signature, because optax.inject_hyperparams inspects it.
def past_extra_gradient(
    inner: Any, *, maximize: Any = False, domain: Any = None, average: str | float | None = None
) -> SingleCall:
    """Wrap `inner` in past extra-gradient. The parameters and the base stay in the domain.

    Args:
        inner: A transformation with its learning rate, such as `optax.sgd(0.1)` or
            `optax.adam(1e-3, b1=0)`.
        maximize: True for the parameters that ascend their loss: a prefix of their tree, or a
            function that returns one.
        domain: A set, or a prefix of the parameters' tree with a set or None at each leaf.
        average: None, "uniform", or a decay such as 0.999, for `averaged_weights`.

    Returns:
        A transformation whose `update` requires the parameters.

    Examples:
        Solve min over x, max over y, of (x - 1) * (y - 2).

        >>> import jax, optax
        >>> from halfstep.optax import past_extra_gradient
        >>> optimizer = past_extra_gradient(optax.sgd(0.4), maximize={"x": False, "y": True})
        >>> @jax.jit
        ... def take_step(params, state):
        ...     grads = jax.grad(lambda p: (p["x"] - 1) * (p["y"] - 2))(params)
        ...     updates, state = optimizer.update(grads, state, params)
        ...     return optax.apply_updates(params, updates), state
        >>> params = {"x": jax.numpy.zeros(()), "y": jax.numpy.zeros(())}
        >>> state = optimizer.init(params)
        >>> for _ in range(100):
        ...     params, state = take_step(params, state)
        >>> print(f"{params['x']:.3f} {params['y']:.3f}")
        1.000 2.000
    """
    return build_single_call(training.take_past_step, inner, maximize, domain, average)


def reflected_gradient(
    inner: Any, *, maximize: Any = False, domain: Any = None, average: str | float | None = None
) -> SingleCall:
    """Wrap `inner` in reflected gradient. The base stays in the domain; the parameters may not.

    Args:
        inner: A transformation with its learning rate, such as `optax.sgd(0.1)`.
        maximize: True for the parameters that ascend their loss, as for `past_extra_gradient`.
        domain: A set, or a prefix of the parameters' tree with a set or None at each leaf.
        average: None, "uniform", or a decay such as 0.999, for `averaged_weights`.

    Returns:
        A transformation whose `update` requires the parameters.

    Examples:
        >>> import jax.numpy as jnp, optax
        >>> import halfstep as hs
        >>> from halfstep.optax import reflected_gradient
        >>> optimizer = reflected_gradient(optax.sgd(0.25), domain=hs.Box(0, 1))
        >>> x = jnp.zeros(())
        >>> updates, state = optimizer.update(2 * (x - 3), optimizer.init(x), x)
        >>> x = optax.apply_updates(x, updates)
        >>> print(x, optimizer.base_weights(state, x))
        2.0 1.0
    """
    return build_single_call(training.take_reflected_step, inner, maximize, domain, average)


def optimistic_gradient(
    inner: Any, *, maximize: Any = False, domain: Any = None, average: str | float | None = None
) -> SingleCall:
    """Wrap `inner` in optimistic gradient. The parameters stay in the domain; the base may not.

    With a domain, the state holds one more copy of the parameters, `base_lag`.

    Args:
        inner: A transformation with its learning rate, such as `optax.sgd(0.1)`.
        maximize: True for the parameters that ascend their loss, as for `past_extra_gradient`.
        domain: A set, or a prefix of the parameters' tree with a set or None at each leaf.
        average: None, "uniform", or a decay such as 0.999, for `averaged_weights`.

    Returns:
        A transformation whose `update` requires the parameters.

    Examples:
        >>> import jax.numpy as jnp, optax
        >>> import halfstep as hs
        >>> from halfstep.optax import optimistic_gradient
        >>> optimizer = optimistic_gradient(optax.sgd(0.25), domain=hs.Box(0, 1))
        >>> x = jnp.zeros(())
        >>> updates, state = optimizer.update(2 * (x - 3), optimizer.init(x), x)
        >>> x = optax.apply_updates(x, updates)
        >>> print(x, optimizer.base_weights(state, x))
        1.0 1.5
    """
    return build_single_call(training.take_optimistic_step, inner, maximize, domain, average)


def past_extra_adam(
    learning_rate: Any = 1e-3,
    b1: float = 0.0,
    b2: float = 0.999,
    eps: float = 1e-8,
    *,
    maximize: Any = False,
    domain: Any = None,
    average: str | float | None = None,
) -> SingleCall:
    """Wrap Adam in past extra-gradient.

    Args:
        learning_rate: A number or an optax schedule.
        b1: Adam's decay rate for the gradient. It is 0 by default, because with momentum the
            iterates diverge even on x * y.
        b2: Adam's decay rate for the squared gradient.
        eps: The term that Adam adds to its denominator.
        maximize: True for the parameters that ascend their loss, as for `past_extra_gradient`.
        domain: A set, or a prefix of the parameters' tree with a set or None at each leaf.
        average: None, "uniform", or a decay such as 0.999, for `averaged_weights`.

    Returns:
        A transformation whose `update` requires the parameters.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> from halfstep.optax import past_extra_adam
        >>> optimizer = past_extra_adam(0.01, maximize={"x": False, "y": True})
        >>> params = {"x": jnp.ones(()), "y": jnp.ones(())}
        >>> grads = jax.grad(lambda p: p["x"] * p["y"])(params)
        >>> updates, state = optimizer.update(grads, optimizer.init(params), params)
        >>> print(f"{updates['x']:.2f} {updates['y']:.2f}")
        -0.02 0.02
    """
    inner = optax.adam(learning_rate, b1, b2, eps)
    return past_extra_gradient(inner, maximize=maximize, domain=domain, average=average)
