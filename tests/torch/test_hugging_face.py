"""Hugging Face's Trainer, with a random model built from a config. Nothing is downloaded."""

import pytest
import torch
from torch.testing import assert_close
from torch_games import flatten_weights, stack_weight_variants

import halfstep.torch as ht

TOKENS = torch.tensor([1, 5, 2, 7, 3, 4])
STEP_COUNT = 4


# Python 3.15 warns about a compiled dependency of transformers.
@pytest.mark.filterwarnings("ignore:type .* has multiple Py_tp_repr:DeprecationWarning")
def test_trainer_matches_plain_loop_resumes_and_exports_average(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    transformers = pytest.importorskip("transformers")

    def build_model():
        torch.manual_seed(0)
        dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
        config = transformers.GPT2Config(
            vocab_size=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0, **dropouts
        )
        return transformers.GPT2LMHeadModel(config).double()

    def run_trainer(**options):
        model = build_model()
        optimizer = ht.PastExtraAdam(model.parameters(), 0.01, average=0.9)
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=STEP_COUNT,
            warmup_steps=1,
            max_grad_norm=0.1,
            save_steps=2,
            per_device_train_batch_size=1,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
        )
        dataset = [{"input_ids": TOKENS, "labels": TOKENS}] * STEP_COUNT
        trainer = transformers.Trainer(
            model, arguments, train_dataset=dataset, optimizers=(optimizer, None)
        )
        trainer.train(**options)
        return trainer, optimizer

    trainer, optimizer = run_trainer()
    weights = stack_weight_variants(trainer.model, optimizer)
    with optimizer.averaged_weights():
        trainer.save_model(tmp_path / "average")
    exported_model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "average")
    assert torch.equal(flatten_weights(exported_model), weights[2])

    trainer, optimizer = run_trainer(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    assert torch.equal(stack_weight_variants(trainer.model, optimizer), weights)

    model = build_model()
    optimizer = ht.PastExtraAdam(model.parameters(), 0.01, average=0.9)
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 1, STEP_COUNT)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        model(TOKENS[None], labels=TOKENS[None]).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        scheduler.step()
    assert_close(stack_weight_variants(model, optimizer), weights, rtol=0, atol=1e-6)
