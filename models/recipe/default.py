"""The default model: fixed Fourier layers, then convolutions that predict noise of deviation 1."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from . import training
from .acquisition import Scan, Shape, acquire_echo_train, acquire_ideal, acquire_realistic, draw_noise_sd
from .anatomy import ANATOMY, add_lesions, cut, turn
from .decomposed import AxisTransforms
from .optimizer import Soap
from .training import Subjects, magnitude, pick, planar

log = logging.getLogger(__name__)
NOMINAL_SHAPE = (64, 64)
CHANNELS = 48
LAYERS = 9
# Activations are clipped here, so that 8 bits cover them at any signal level.
CEILING = 6.0
PATCH = 48
BATCH = 8
RATE = 5e-3
REFINING_RATE = 1.5e-3
DECAY = 0.02
# How fast these parameters move, against the first and last weights.
MIDDLE_GAIN, BIAS_GAIN = 0.5, 3
ROUND_WEIGHTS_FROM = 0.8


class NoisePredictor(nn.Module):
    """Convolutions at half resolution, held in a form that trains fast; `layers` gives plain weights.

    The first layer sees whitened patches, and the middle layers start close to passing their input on.
    """

    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.plain = nn.Sequential(nn.Conv2d(2, CHANNELS, 6, stride=2, padding=2))
        for outputs in [CHANNELS] * (LAYERS - 2) + [8]:
            self.plain.extend([nn.Hardtanh(0, CEILING), nn.Conv2d(CHANNELS, outputs, 3, padding=1)])
        self.plain.append(nn.PixelShuffle(2))
        self.convolutions = [layer for layer in self.plain if isinstance(layer, nn.Conv2d)]
        gains = [2] + [1] * (LAYERS - 2) + [0.1]
        self.weights: list[Tensor] = [
            nn.Parameter(c.weight.data * g) for c, g in zip(self.convolutions, gains, strict=True)
        ]
        self.biases = [nn.Parameter(torch.zeros(len(weight))) for weight in self.weights]
        patches = functional.unfold(example, 6, stride=2).transpose(0, 1).flatten(1)
        variances, directions = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
        self.whitening = directions * variances**-0.4 @ directions.T
        self.identity = torch.zeros(CHANNELS, CHANNELS, 3, 3)
        self.identity[:, :, 1, 1] = 0.7 * torch.eye(CHANNELS)
        self.rounded = False

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return torch.func.functional_call(self.plain, self.layers(), images)

    def start_from(self, path: Path) -> None:
        """Take the weights of an exported default model."""
        onnx.checker.check_model(path)
        stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
        if any(f"convolutions.{name}" not in stored for name in self.plain.state_dict()):
            raise ValueError(f"{path} is not a float default model")
        for index in range(LAYERS):
            weight, bias = (torch.tensor(stored[f"convolutions.{2 * index}.{name}"]) for name in ("weight", "bias"))
            if index == 0:
                weight = (weight.flatten(1) @ self.whitening.inverse()).view_as(weight)
            elif index < LAYERS - 1:
                weight = (weight - self.identity) / MIDDLE_GAIN
            self.weights[index].data, self.biases[index].data = weight, bias / BIAS_GAIN

    def layers(self) -> dict[str, Tensor]:
        """The state of `plain`."""
        state = {}
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if index == 0:
                weight = (weight.flatten(1) @ self.whitening).view_as(weight)
            elif index < LAYERS - 1:
                weight = MIDDLE_GAIN * weight + self.identity
            state[f"{2 * index}.weight"] = _round_to_int8(weight) if self.rounded else weight
            state[f"{2 * index}.bias"] = BIAS_GAIN * bias
        return state


class Default(nn.Module):
    """The exported graph. The engine finds its stages by the names of the tensors in `STAGES`."""

    STAGES = ("image", "phase", "turned", "turned_noise", "noise")

    def __init__(self, convolutions: nn.Module) -> None:
        super().__init__()
        self.transform = AxisTransforms(NOMINAL_SHAPE, np.arange(NOMINAL_SHAPE[0]))
        self.convolutions = convolutions

    def forward(self, kspace: Tensor) -> tuple[Tensor, ...]:
        return _denoise(self.transform(kspace), self.convolutions)


def _denoise(image: Tensor, predict_noise: nn.Module) -> tuple[Tensor, ...]:
    """The denoised image, then each stage on the way to it."""
    phase, turned = _turn_to_real(image)
    turned_noise = predict_noise(turned)
    (a, b), (cosine, sine) = _parts(turned_noise), _parts(phase)
    noise = torch.cat([a * cosine - b * sine, b * cosine + a * sine], 1)
    return image - noise, image, phase, turned, turned_noise, noise


def _turn_to_real(image: Tensor) -> tuple[Tensor, Tensor]:
    """The local phase, and the image without it, so that no filter must be learned at every phase."""
    smooth = functional.avg_pool2d(image, 5, stride=1, padding=2)
    real, imaginary = _parts(smooth)
    phase = smooth / (real * real + imaginary * imaginary + 1e-3).sqrt()
    (a, b), (cosine, sine) = _parts(image), _parts(phase)
    return phase, torch.cat([a * cosine + b * sine, b * cosine - a * sine], 1)


def _parts(images: Tensor) -> tuple[Tensor, Tensor]:
    return images[:, :1], images[:, 1:]


def _round_to_int8(weight: Tensor) -> Tensor:
    """Round as a per-channel quantizer will, and let the gradient pass."""
    step = weight.detach().abs().amax((1, 2, 3), keepdim=True) / 127
    return weight + ((weight / step).round() * step - weight).detach()


def draw(rng: Generator, stacks: Sequence[np.ndarray], shape: Shape | None = None, *, refining: bool) -> Scan:
    """A training scan: ideal at about the images' own resolution, or realistic; in refining also an echo train."""
    image, noise_sd = cut(rng, pick(rng, stacks), varied=True), draw_noise_sd(rng)
    ideal = rng.random() < 0.55
    if rng.random() < (0.15 if ideal else 0.7):
        image = turn(rng, image)
    if rng.random() < 0.3:
        image = add_lesions(rng, image, noise_sd)
    low, high = (0.4, 0.9) if rng.random() < 0.07 else (0.85, 1.03) if ideal else (0.8, 1.3)
    rows, columns = (max(PATCH, 4 * round(side * rng.uniform(low, high) / 4)) for side in image.shape)
    acquire = acquire_ideal if ideal else acquire_realistic
    if refining and rng.random() < (0.2 if ideal else 0.6):
        acquire = acquire_echo_train
    return acquire(rng, image, shape or (rows, columns), noise_sd)


def _patches(rng: Generator, stacks: Sequence[np.ndarray], *, refining: bool) -> Iterator[Tensor]:
    """Patches around anatomy in units of the noise: noisy and true parts, then pixel weights."""
    while True:
        patches = []
        for _ in range(128):
            scan = draw(rng, stacks, refining=refining)
            # The engine only estimates the noise level, so the network must bear a wrong one.
            unit = scan.noise_sd * np.exp(rng.normal(0, 0.06))
            weights = training.pixel_weights(scan.truth)[None]
            planes = torch.cat([planar(scan.noisy / unit), planar(scan.truth / unit), weights])
            anatomy = np.argwhere(abs(scan.truth) > ANATOMY)
            for centre in anatomy[rng.integers(len(anatomy), size=3)]:
                top, left = np.clip(centre - PATCH // 2, 0, np.array(scan.truth.shape) - PATCH)
                patches.append(planes[:, top : top + PATCH, left : left + PATCH])
        yield from (patches[index] for index in rng.permutation(len(patches)))


def _validation(stacks: Sequence[np.ndarray]) -> dict[str, list[Scan]]:
    rng = np.random.default_rng(0)
    images = [cut(rng, pick(rng, stacks), varied=False) for _ in range(24)]
    cases = [
        ("ideal", acquire_ideal, 0.05),
        ("ideal", acquire_ideal, 0.1),
        ("realistic", acquire_realistic, 0.05),
        ("echo train", acquire_echo_train, 0.08),
    ]
    return {f"{name} {sd}": [acquire(rng, image, (120, 120), sd) for image in images] for name, acquire, sd in cases}


@torch.no_grad()
def _gain_db(predictor: NoisePredictor, scans: list[Scan]) -> float:
    noisy = planar([scan.noisy / scan.noise_sd for scan in scans])
    return training.gain_db(magnitude(_denoise(noisy, predictor)[0]).numpy() * scans[0].noise_sd, scans)


def train(rng: Generator, subjects: Subjects, steps: int, start: Path | None, output: Path) -> None:
    """Train on patches, or refine the model `start`, and export at every report."""
    refining = start is not None
    training.write_samples(lambda shape: draw(rng, subjects.training, shape, refining=refining), NOMINAL_SHAPE, output)
    validation, patches = (_validation(subjects.held_out), _patches(rng, subjects.training, refining=refining))
    predictor = NoisePredictor(_turn_to_real(torch.stack([next(patches)[:2] for _ in range(300)]))[1])
    if start:
        predictor.start_from(start)
    optimizers = [
        Soap(weight, REFINING_RATE if refining else RATE, DECAY) for weight in predictor.weights + predictor.biases
    ]

    def next_loss() -> Tensor:
        noisy, truth, weights = torch.split(torch.stack([next(patches) for _ in range(BATCH)]), 2, 1)
        error = training.squared_error(_denoise(noisy, predictor)[0], truth)
        return training.log_loss(error, weights[:, 0], floor=0.08)

    def report(done: float) -> None:
        predictor.rounded = done >= ROUND_WEIGHTS_FROM
        log.info(
            "held out: %s",
            ", ".join(f"{name}: {_gain_db(predictor, scans):+.2f} dB" for name, scans in validation.items()),
        )
        predictor.plain.load_state_dict(predictor.layers())
        rows, columns = NOMINAL_SHAPE
        training.export(Default(predictor.plain), 2 * rows * columns, output, Default.STAGES)

    training.fit(optimizers, steps, next_loss, report)
