"""Real losses of the modulus of the difference, with the arguments of ``torch.nn``."""

from torch import Tensor, nn

from complex_tensor.nn import functional


class MSELoss(nn.MSELoss):
    """``|input − target|²``."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(input, target, reduction=self.reduction)


class L1Loss(nn.L1Loss):
    """``|input − target|``."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.l1_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(nn.SmoothL1Loss):
    """``|input − target|``, rounded off below ``beta``."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class HuberLoss(nn.HuberLoss):
    """Half of ``|input − target|²`` up to ``delta``, and linear beyond."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.huber_loss(input, target, reduction=self.reduction, delta=self.delta)
