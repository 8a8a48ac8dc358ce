"""DDP and FSDP2 on two gloo processes match a single process. One process pair runs all cases."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close
from torch_games import WorstGroup, build_deterministic_tensor, build_parameter, take_step

import halfstep as hs
import halfstep.torch as ht

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's loopback interface")


def gather_weights(model):
    parts = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return torch.cat([p.detach().reshape(-1) for p in parts])


def get_local_batch(batch):
    return batch.chunk(2)[dist.get_rank()] if dist.is_initialized() else batch


def wrap_ddp(model):
    if not dist.is_initialized():
        return model
    return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)


def wrap_fsdp(model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    if not dist.is_initialized():
        return model
    ignored = {p for name, p in model.named_parameters() if name == "mix"}
    return fully_shard(model, mesh=init_device_mesh("cpu", (2,)), ignored_params=ignored)


class TrainingRun:
    def __init__(self, wrap_model, optimizer_class, **options):
        self.model, self.wrap_model = WorstGroup(), wrap_model
        self.forward = wrap_model(self.model)
        groups = self.model.build_groups()
        first = self.model.first
        groups[:1] = [
            {"params": [first.weight], "domain": hs.Ball(0.3, axis=1)},
            {"params": [first.bias]},
        ]
        self.optimizer = optimizer_class(groups, 0.02, average=0.9, **options)

    def run_steps(self, steps):
        model, optimizer, losses = self.model, self.optimizer, []

        def closure():
            optimizer.zero_grad(set_to_none=False)
            self.forward(batch).backward()
            if self.wrap_model is wrap_fsdp and dist.is_initialized():  # FSDP2 skips ignored_params
                dist.all_reduce(model.mix.grad)
                model.mix.grad /= 2

        for t in steps:
            batch = get_local_batch(model.build_batch(t))
            optimizer.step(closure)
            with torch.no_grad():
                losses.append(model(model.build_batch(0)))
                for swap_weights in (optimizer.base_weights, optimizer.averaged_weights):
                    with swap_weights(model):
                        losses.append(model(model.build_batch(0)))
        optimizer.zero_grad()
        return torch.cat([torch.stack(losses), gather_weights(model)])


def run_ddp(output_directory):
    return [
        TrainingRun(wrap_ddp, optimizer_class).run_steps(range(4))
        for optimizer_class in (ht.PastExtraAdam, ht.ExtraGradient)
    ]


def run_fsdp(output_directory):
    optimizer_classes = (
        ht.PastExtraAdam,
        ht.ReflectedGradient,
        ht.OptimisticGradient,
        ht.ExtraGradient,
    )
    return [
        TrainingRun(wrap_fsdp, optimizer_class).run_steps(range(4))
        for optimizer_class in optimizer_classes
    ]


def run_fsdp_checkpoint(output_directory):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    first, second = (
        TrainingRun(wrap_fsdp, ht.OptimisticGradient, inner=torch.optim.Adam) for _ in "12"
    )
    first.run_steps(range(3))
    if not dist.is_initialized():
        return first.run_steps(range(3, 6))
    dcp.save(
        dict(zip("mo", get_state_dict(first.model, first.optimizer), strict=True)),
        checkpoint_id=output_directory / "run",
    )
    state = dict(zip("mo", get_state_dict(second.model, second.optimizer), strict=True))
    dcp.load(state, checkpoint_id=output_directory / "run")
    set_state_dict(
        second.model, second.optimizer, model_state_dict=state["m"], optim_state_dict=state["o"]
    )
    return second.run_steps(range(3, 6))


def run_two_losses(output_directory):
    """GAN structure: two wrapped networks, the second called twice. One weight has one row."""
    final_weights = []
    for wrap_model in (wrap_ddp, wrap_fsdp):
        networks = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)]).double()
        for seed, p in enumerate(networks.parameters()):
            p.data.copy_(build_deterministic_tensor(*p.shape, seed=seed) / 2)
        generator, critic = map(wrap_model, networks)
        groups = [
            {"params": generator.parameters()},
            {"params": critic.parameters(), "domain": hs.Box(-0.5, 0.5)},
        ]
        optimizer = ht.PastExtraAdam(groups, 0.02)
        for t in range(4):
            real, noise = (
                get_local_batch(build_deterministic_tensor(8, 4, seed=t)),
                get_local_batch(build_deterministic_tensor(8, 4, seed=-t)),
            )
            fake = critic(generator(noise))
            optimizer.zero_grad()
            ht.backward(optimizer, -fake.sigmoid().mean(), (fake.exp() - critic(real)).mean())
            optimizer.step()
        final_weights.append(gather_weights(networks))
    return final_weights


def run_two_losses_in_one_module(output_directory):
    model = WorstGroup()
    forward, optimizer = wrap_ddp(model), ht.PastExtraAdam(model.build_groups(), 0.02)
    for t in range(4):
        loss = forward(get_local_batch(model.build_batch(t)))
        optimizer.zero_grad()
        ht.backward(optimizer, loss, -loss, loss)
        optimizer.step()
    return gather_weights(model)


def run_group_weights(output_directory):
    """The ranks see group losses (1, 0) and (0, 1), so the weights must stay uniform."""
    model = torch.nn.Linear(2, 1, bias=False)
    model.weight = build_parameter([[0.5, 0.5]])
    forward = wrap_ddp(model)
    optimizer = ht.PastExtraAdam([model.weight], 0.1, maximize=True, domain=hs.Simplex())
    for _ in range(3):
        take_step(optimizer, lambda: forward(get_local_batch(torch.eye(2).double())).mean())
    assert_close(gather_weights(model), torch.tensor([0.5, 0.5]).double())
    return gather_weights(model)


def run_warmup_with_empty_shard(output_directory):
    """At lr=0, the rank with the empty shard sees no nonzero gradient, but must count the step."""
    model = torch.nn.Linear(2, 1, bias=False)
    model.weight = build_parameter([[0.5, 0.5]])
    optimizer = ht.PastExtraAdam(wrap_fsdp(model).parameters(), 0.0, average="uniform")
    take_step(optimizer, lambda: model(torch.eye(2).double()).sum())
    return [optimizer.state[model.weight][name] for name in ("step", "average_mass")]


def check_rejections():
    model = wrap_fsdp(WorstGroup())
    for domain in (hs.Simplex(), hs.Ball(axis=0), hs.Box(torch.zeros(5, 4), 1), torch.relu):
        with pytest.raises(ValueError, match="split across the shards"):
            ht.PastExtraAdam([model.first.weight], domain=domain)
    with pytest.raises(ValueError, match="pass the model"):
        ht.PastExtraAdam(model.parameters()).base_weights().__enter__()


SCENARIOS = [
    run_ddp,
    run_fsdp,
    run_fsdp_checkpoint,
    run_two_losses,
    run_two_losses_in_one_module,
    run_group_weights,
    run_warmup_with_empty_shard,
]


@pytest.fixture(scope="module")
def rank_results(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("ranks")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)  # includes tests/support
    commands = [[sys.executable, __file__, str(rank), output_directory] for rank in (0, 1)]
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(output_directory / f"{rank}.pt") for rank in (0, 1)]


def test_two_processes_match_single_process(rank_results, subtests):
    for scenario in SCENARIOS:
        with subtests.test(scenario.__name__):
            first, second = (results[scenario.__name__] for results in rank_results)
            assert_close(first, second, rtol=0, atol=0)
            assert_close(first, scenario(None), rtol=0, atol=1e-10)


if __name__ == "__main__":
    rank, output_directory = int(sys.argv[1]), Path(sys.argv[2])
    store = dist.FileStore(str(output_directory / "store"), 2)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(minutes=5)
    )
    check_rejections()
    torch.save(
        {scenario.__name__: scenario(output_directory) for scenario in SCENARIOS},
        output_directory / f"{rank}.pt",
    )
    dist.destroy_process_group()
