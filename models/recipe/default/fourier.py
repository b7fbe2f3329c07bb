"""The centred unitary FFT of tensors on the training device."""

from torch import Tensor, fft

PLANE = (-2, -1)
VOLUME = (-3, -2, -1)


def to_kspace(images: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The forward transform."""
    return fft.fftshift(fft.fftn(fft.ifftshift(images, axes), dim=axes, norm="ortho"), axes)


def to_image(kspace: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The inverse transform."""
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), dim=axes, norm="ortho"), axes)
