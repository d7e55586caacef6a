"""Muon for matrices and Adam for the rest. Parameters of one shape are updated together, which torch's Muon cannot."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MUON_RATE, MUON_MOMENTUM, MUON_DECAY = 0.01, 0.95, 0.03
ADAM_RATE, ADAM_MOMENTUM, ADAM_MEMORY = 0.003, 0.9, 0.99
NOT_MATRICES = ("embed_tokens", "position_embedding", "router", "conv.weight", "depthwise")


def orthogonalise(matrices: Tensor) -> Tensor:
    """Brings every singular value near 1, by the Newton-Schulz iteration of Jordan and others (2024)."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Group:
    """Parameters of one shape, which become views of one tensor."""

    def __init__(self, parameters: list[Tensor], is_matrix: bool) -> None:
        self.parameters, self.is_matrix = parameters, is_matrix
        self.working = torch.stack([parameter.data for parameter in parameters])
        for parameter, view in zip(parameters, self.working, strict=True):
            parameter.data = view
        self.exact = self.working.to(torch.float32, copy=True)
        self.mean, self.square = torch.zeros_like(self.exact), torch.zeros_like(self.exact)

    def update(self, gradient: Tensor, pace: Tensor) -> None:
        if self.is_matrix:
            rows, columns = gradient.shape[-2:]
            ahead = gradient.lerp(self.mean.lerp_(gradient, 1 - MUON_MOMENTUM), MUON_MOMENTUM)
            change = orthogonalise(ahead.view(-1, rows, columns)).reshape(gradient.shape).float()
            change = (change * max(1, rows / columns) ** 0.5).add_(self.exact, alpha=MUON_DECAY)
        else:
            self.square.lerp_(gradient.square(), 1 - ADAM_MEMORY)
            change = self.mean.lerp_(gradient, 1 - ADAM_MOMENTUM) / (self.square.sqrt() + 1e-8)
        self.working.copy_(self.exact.addcmul_(change, pace, value=-(MUON_RATE if self.is_matrix else ADAM_RATE)))


class Optimiser:
    def __init__(self, parameters: Iterable[tuple[str, Tensor]]) -> None:
        alike = defaultdict(list)
        for name, parameter in parameters:
            if parameter.requires_grad:
                is_matrix = parameter.ndim > 1 and not any(part in name for part in NOT_MATRICES)
                alike[parameter.shape, is_matrix].append(parameter)
        self.groups = [Group(members, is_matrix) for (_, is_matrix), members in alike.items()]
        self.pace = self.groups[0].exact.new_zeros(())  # The share of the full rates; a tensor, for CUDA graphs.

    def descend(self, loss: Tensor) -> None:
        gradients = iter(torch.autograd.grad(loss, [each for group in self.groups for each in group.parameters]))
        for group in self.groups:
            gradient = torch.stack([next(gradients) for _ in group.parameters]).float().contiguous()
            group.update(gradient.nan_to_num_(0, 0, 0), self.pace)
