import pytest
import torch

from depthsal.networks.exposure import IMAGENET_MEAN, IMAGENET_STD, AutoExposure

MEAN, STD = (torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))


def apply_auto_exposure(image, denoise=False):
    return AutoExposure(denoise)((image - MEAN) / STD) * STD + MEAN


@pytest.mark.parametrize("denoise", [False, True])
def test_auto_exposure_preserves_bright_image_in_batch_with_dark_one(denoise):
    image = torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        apply_auto_exposure(torch.stack([image, image / 50]), denoise)[0], image
    )


@pytest.mark.parametrize(("brightness", "gain"), [(1, 1.5), (0.1, 15), (0.001, 40), (0, 40)])
def test_auto_exposure_gain_known_values(brightness, gain):
    """Halves of 0.1 and 0.3 have a mean of 0.2 and a standard deviation of 0.1: highlight 0.4."""
    image = brightness * torch.tensor([0.1, 0.3]).repeat_interleave(16).expand(1, 3, 32, 32)
    torch.testing.assert_close(apply_auto_exposure(image), gain * image, atol=1e-4, rtol=0)


def test_auto_exposure_denoises_dark_image_with_3x3_box_filter():
    image = torch.rand(2, 3, 14, 20, generator=torch.Generator().manual_seed(0)) / 1000
    smoothed = torch.nn.functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
    torch.testing.assert_close(
        apply_auto_exposure(image, denoise=True), 40 * smoothed, atol=1e-4, rtol=0
    )
