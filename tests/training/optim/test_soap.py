import pytest
import torch

from roikit.training.optim import soap

RATE = 0.01


def gradients(steps, shape):
    """Random, but far stronger along some input directions than along others."""
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(shape[-1], shape[-1], generator=generator)
    return torch.randn(steps, *shape, generator=generator) @ mixing


def soap_optimiser(weights, **group):
    return soap.Soap([{"params": [weights], "lr": RATE, **group}], torch.float32)


def adamw(weights, weight_decay=0):
    return torch.optim.AdamW([weights], RATE, soap.BETAS, soap.EPSILON, weight_decay)


def trajectory(make_optimiser, gradients, start=0.0, **options):
    """The weights after each step."""
    weights = torch.nn.Parameter(torch.full_like(gradients[0], start))
    optimiser, history = make_optimiser(weights, **options), []
    for gradient in gradients:
        weights.grad = gradient.clone()
        optimiser.step()
        history.append(weights.detach().clone())
    return torch.stack(history)


@pytest.mark.parametrize(
    ("steps", "shape"), [(20, (5,)), (20, (2, soap.MAX_CHANNELS + 1)), (3, (12, 5))]
)
def test_it_is_adamw_wherever_nothing_is_rotated(steps, shape):
    options = {"gradients": gradients(steps, shape), "start": 1.0, "weight_decay": 0.5}
    actual, expected = trajectory(soap_optimiser, **options), trajectory(adamw, **options)
    torch.testing.assert_close(actual, expected)


def test_from_the_fourth_step_it_is_adam_in_the_eigenbasis_of_the_gradients():
    steps = gradients(7, (12, 5))
    covariance = sum(
        soap.BETAS[1] ** (4 * (3 - index)) * gradient.T @ gradient
        for index, gradient in enumerate(steps[:4].double())
    )
    basis = torch.linalg.svd(covariance).U.float()
    expected = trajectory(adamw, steps[3:] @ basis) @ basis.T
    actual = trajectory(soap_optimiser, steps)
    torch.testing.assert_close(actual[3:] - actual[2], expected, atol=1e-5, rtol=0)


def test_rotating_the_inputs_rotates_the_updates_through_changes_of_basis():
    steps = gradients(70, (12, 5))
    rotation = torch.linalg.qr(gradients(1, (5, 5))[0]).Q
    plain, rotated = trajectory(soap_optimiser, steps), trajectory(soap_optimiser, steps @ rotation)
    expected = (plain[3:] - plain[2]) @ rotation
    torch.testing.assert_close(rotated[3:] - rotated[2], expected, atol=1e-4, rtol=0)


def test_bins_of_an_roi_share_one_basis():
    steps = gradients(10, (12, 5))
    by_bin = trajectory(soap_optimiser, steps.view(10, 4, 15), in_channels=5)
    torch.testing.assert_close(by_bin.view(10, 12, 5), trajectory(soap_optimiser, steps))
