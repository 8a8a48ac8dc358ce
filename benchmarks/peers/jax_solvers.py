"""Root-finding and fixed-point peers in JAX, for the games of `generators.small_games`."""


def build_jax_peers(family):
    """Return solvers of one game, as functions of its data and a step size."""
    import jax.numpy as jnp
    import jaxopt
    import optimistix

    x0, project = jnp.asarray(family.x0), lambda x: family.project(x, jnp)

    def take_forward_step(x, data, step_size):
        return x - step_size * family.operator(x, data, jnp)

    def find_root(residual):
        newton = optimistix.Newton(rtol=1e-6, atol=1e-6)
        return project(optimistix.root_find(residual, newton, x0, max_steps=30, throw=False).value)

    def run_anderson(data, step_size):
        solver = jaxopt.AndersonAcceleration(
            lambda z: take_forward_step(project(z), data, step_size),
            tol=1e-7,
            maxiter=200,
            ridge=1e-20,
        )
        return project(solver.run(x0).params)

    def run_extragradient(data, step_size):
        def take_step(x, _):
            return project(
                x
                - step_size
                * family.operator(project(take_forward_step(x, data, step_size)), data, jnp)
            )

        iteration = optimistix.FixedPointIteration(rtol=1e-8, atol=1e-8)
        return optimistix.fixed_point(take_step, iteration, x0, max_steps=500, throw=False).value

    return {
        "optimistix Newton, normal map": lambda data, step_size: find_root(
            lambda z, _: z - take_forward_step(project(z), data, step_size)
        ),
        "optimistix Newton, natural map": lambda data, step_size: find_root(
            lambda x, _: x - project(take_forward_step(x, data, step_size))
        ),
        "optimistix extra-gradient": run_extragradient,
        "jaxopt Anderson": run_anderson,
    }
