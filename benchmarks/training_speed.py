"""The time and the memory of the training optimizers, compared with Adam and Cooper's ExtraAdam."""

import gc
from functools import partial
from itertools import accumulate

from reporting import measure_median_times, print_header, print_row, print_target
from training_quality import load_example

import halfstep as hs

# The number of tensors, the entries in each, and the repeats. The targets are for the first two.
SIZES = [(100, 1000, 200), (10, 10**6, 25), (1000, 1000, 15), (10, 10**7, 3)]


def build_params(tensor_count, tensor_size, device="cpu"):
    import torch

    params = [
        torch.randn(tensor_size, device=device, requires_grad=True) for _ in range(tensor_count)
    ]
    for p in params:
        p.grad = torch.randn_like(p)
    return params


def build_iteration(optimizer, compute_gradients=lambda optimizer: None):
    """Return a function that runs one iteration, which for Cooper has two half-steps."""

    def run_iteration():
        if hasattr(optimizer, "extrapolation"):
            compute_gradients(optimizer)
            optimizer.extrapolation()
        compute_gradients(optimizer)
        optimizer.step()

    return run_iteration


def measure_milliseconds(jobs, device, repeats):
    import torch

    def run_synchronized(job):
        job()
        torch.get_device_module(device).synchronize()

    jobs = [partial(run_synchronized, job) for job in jobs]
    measure_median_times(*jobs, repeats=2)  # the first steps allocate the state
    return [1e3 * seconds for seconds in measure_median_times(*jobs, repeats=repeats)]


def build_optimizer_factories():
    from cooper.optim import ExtraAdam
    from torch.optim import Adam

    from halfstep.torch import PastExtraAdam

    return {
        "PastExtraAdam": PastExtraAdam,
        "ExtraAdam": ExtraAdam,
        "Adam": Adam,
        "Fused Adam": partial(Adam, fused=True),
        "PastExtraAdam, averaging": partial(PastExtraAdam, average=0.999),
        "PastExtraAdam in a Box": partial(PastExtraAdam, domain=hs.Box(-1, 1)),
    }


def benchmark_step_time(device="cpu"):
    factories, speedups = build_optimizer_factories(), []
    print_header("Tensors x entries", *(f"{name}, ms" for name in factories))
    for tensor_count, tensor_size, repeats in SIZES:
        params = build_params(tensor_count, tensor_size, device)
        times = measure_milliseconds(
            [build_iteration(factory(params)) for factory in factories.values()], device, repeats
        )
        print_row(f"{tensor_count:,} x {tensor_size:,}", *(f"{time:.4g}" for time in times))
        speedups.append([peer / times[0] for peer in times[1:3]])
    for peer, target, small, large in zip(
        ("ExtraAdam", "Adam"), (3, 1), *speedups[:2], strict=True
    ):
        measurement = f"{small:.2f} on 100 small tensors, {large:.2f} on 10 large"
        print_target(
            f"{target} times the speed of {peer}", measurement, min(small, large) >= target
        )


def benchmark_gan_iteration(device="cpu"):
    import torch

    from halfstep.torch import backward

    def build_gan_iteration(factory):
        gan = ring_gan.GAN()

        def compute_gradients(optimizer):
            optimizer.zero_grad()
            backward(optimizer, *gan())

        return build_iteration(factory(gan.build_groups(), betas=(0.0, 0.999)), compute_gradients)

    factories = dict(list(build_optimizer_factories().items())[:3])
    torch.manual_seed(0)
    torch.set_default_device(None if device == "cpu" else device)
    ring_gan = load_example("ring_gan")
    times = measure_milliseconds(map(build_gan_iteration, factories.values()), device, 1000)
    torch.set_default_device(None)
    print_header(*(f"{name}, ms" for name in factories))
    print_row(*(f"{time:.3g}" for time in times))
    speedup = times[1] / times[0]
    print_target("2 times the speed of ExtraAdam", f"{speedup:.2f}", speedup >= 2)


def measure_weight_copies(factory, tensor_count=10, tensor_size=10**6):
    """Return the memory beyond weights and gradients after each allocation of two iterations."""
    from torch.profiler import profile

    gc.collect()  # otherwise an earlier optimizer's memory is freed during profiling
    with profile(profile_memory=True) as profiler:
        run_iteration = build_iteration(factory(build_params(tensor_count, tensor_size)))
        run_iteration()
        run_iteration()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return [allocated / (4 * tensor_count * tensor_size) - 2 for allocated in accumulate(changes)]


def benchmark_memory():
    copies = {
        name: measure_weight_copies(factory)
        for name, factory in build_optimizer_factories().items()
    }
    print_header("Optimizer", "Copies of the weights between steps", "At the peak")
    for name, allocated in copies.items():
        print_row(name, f"{allocated[-1]:.2f}", f"{max(allocated):.2f}")
    persistent_copies = {name: allocated[-1] for name, allocated in copies.items()}
    without_averaging, with_averaging = (
        persistent_copies[f"PastExtraAdam{suffix}"] - persistent_copies["Adam"]
        for suffix in ("", ", averaging")
    )
    measurement = f"{without_averaging:.2f} and {with_averaging:.2f}"
    print_target(
        "1 copy beyond Adam's, 2 if averaging",
        measurement,
        without_averaging < 1.01 and with_averaging < 2.01,
    )


def benchmark_gpu():
    import torch

    if not torch.cuda.is_available():
        print("\nSkipped: needs a CUDA device.")
        return
    print(f"\n{torch.cuda.get_device_name()}")
    benchmark_step_time("cuda")
    benchmark_gan_iteration("cuda")


def benchmark_optax_step():
    import jax
    import optax

    from halfstep.optax import past_extra_adam

    def build_jitted_iteration(optimizer, tensor_count, tensor_size):
        grads, params = (
            list(a) for a in jax.random.normal(jax.random.key(0), (2, tensor_count, tensor_size))
        )
        carry = [params, optimizer.init(params)]

        @partial(jax.jit, donate_argnums=(1, 2))
        def take_step(grads, params, state):
            updates, state = optimizer.update(grads, state, params)
            return optax.apply_updates(params, updates), state

        def job():
            carry[:] = jax.block_until_ready(take_step(grads, *carry))

        job()
        return job

    factories = past_extra_adam, optax.optimistic_adam_v2, optax.adam
    print_header("Arrays x entries", *(f"{factory.__name__}, ms" for factory in factories))
    for tensor_count, tensor_size, repeats in SIZES[:2]:
        times = measure_median_times(
            *(
                build_jitted_iteration(factory(1e-3), tensor_count, tensor_size)
                for factory in factories
            ),
            repeats=repeats,
        )
        print_row(f"{tensor_count:,} x {tensor_size:,}", *(f"{1e3 * time:.3g}" for time in times))


BENCHMARKS = {
    "torch-step": benchmark_step_time,
    "torch-gan": benchmark_gan_iteration,
    "torch-memory": benchmark_memory,
    "torch-gpu": benchmark_gpu,
    "optax-step": benchmark_optax_step,
}
