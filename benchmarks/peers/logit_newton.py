"""A plain batched Newton method with continuation, for zero-sum logit equilibria in PyTorch."""

import torch


def take_newton_step(A, logits, temperature):
    """Return the next logits and the residual. Only the residual is differentiated."""
    row_count, M = A.shape[1], A / temperature
    x, y = logits[:, :row_count].softmax(1), logits[:, row_count:].softmax(1)
    row_values, column_values = (M @ y[..., None])[..., 0], (x[:, None] @ M)[:, 0]
    residuals = logits - torch.cat([row_values, -column_values], 1)
    with torch.no_grad():
        jacobian = torch.eye(logits.shape[1], dtype=A.dtype).repeat(len(A), 1, 1)
        jacobian[:, :row_count, row_count:] = (row_values[..., None] - M) * y[:, None]
        jacobian[:, row_count:, :row_count] = (M.mT - column_values[..., None]) * x[:, None]
    return logits - torch.linalg.solve(jacobian, residuals), residuals.detach().abs().max()


def solve_logit_games(A, temperature, first_temperature=1.0, factor=0.6, stage_tolerance=0.1):
    """The last Newton step carries the gradient, by the implicit function theorem."""
    logits, stage = torch.zeros(len(A), sum(A.shape[1:]), dtype=A.dtype), first_temperature
    with torch.no_grad():
        for _ in range(200):
            logits, residual = take_newton_step(A, logits, max(stage, temperature))
            if stage <= temperature and residual < 1e-4:  # two more steps follow from there
                break
            if stage > temperature and residual < stage_tolerance:
                previous, stage = stage, max(factor * stage, temperature)
                logits *= previous / stage
    logits = take_newton_step(A, logits, temperature)[0]
    return logits[:, : A.shape[1]].softmax(1), logits[:, A.shape[1] :].softmax(1)
