"""Writes the denoiser's stage and the filler's six as one ONNX file of seven independent graphs."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import Tensor, nn

from .. import scans, training
from .networks import Denoiser, Filler, Stage, stages_of

SAMPLE_SHAPE = (64, 64)
# From the least to the most noise that the networks were trained on.
SAMPLE_NOISE = np.geomspace(0.005, 0.4, training.SAMPLE_SLICES)


class _PlainStages(nn.Module):
    """The stages side by side, with whitening and rounding worked into their weights."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(copy.deepcopy(stages))
        for stage in stages_of(self):
            for layer in stage.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.weight.data = stage.weight_of(layer).detach()

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        stages = zip(stages_of(self), inputs, strict=True)
        return [stage.run_layers(each, lambda layer, x: layer(x)) for stage, each in stages]


def export(rng: Generator, stacks: Sequence[np.ndarray], denoiser: Denoiser, filler: Filler, output: Path) -> None:
    """Write the float model, and beside it k-space of `stacks` for quantizing."""
    stages = [denoiser.stage, *stages_of(filler)]
    inputs = ["denoiser", *(f"filler{index}" for index in range(len(filler.stages)))]
    outputs = [f"{name}_error" for name in inputs]
    torch.onnx.export(
        _PlainStages(stages),
        tuple(torch.zeros(1, stage.first.in_channels, 8, 8) for stage in stages),
        output,
        input_names=inputs,
        output_names=outputs,
        dynamic_axes={name: {0: "batch", 2: "rows", 3: "columns"} for name in inputs + outputs},
        opset_version=training.OPSET,
        dynamo=False,
    )
    model = onnx.load(output)
    for error in model.graph.output:
        # The exporter cannot tell that the channels do not vary with the size.
        error.type.tensor_type.shape.dim[1].dim_value = 2
    onnx.save(model, output)
    samples = [
        scans.simulate(rng, training.pick(rng, stacks), SAMPLE_SHAPE, [noise_sd], 1, varied=True)[0]
        for noise_sd in rng.permutation(SAMPLE_NOISE).tolist()
    ]
    training.write_samples(samples, output)
