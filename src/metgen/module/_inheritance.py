"""How much of its primary's own deviation a metastasis keeps, as a function that all genes share."""

import torch
from torch import Tensor, nn

N_TRAITS = 6
ON_OFF_SLOPE = 0.98
_N_HIDDEN = 16
_OUTPUT_GAIN = 32  # so that the generator's few small steps can move a slope across its range
_PRIOR_PAIRS = 3  # the prior counts for this many paired patients


class Inheritance(nn.Module):
    """Maps a gene's traits to two slopes: of the deviation that it shares with other genes, and of its own.

    It starts at the prior slopes, and stays there without paired patients.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(N_TRAITS, _N_HIDDEN), nn.Tanh())
        self.output = nn.Linear(_N_HIDDEN + N_TRAITS, 2)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, traits: Tensor, prior: Tensor, on_off: Tensor) -> Tensor:
        """Return the slopes, genes x 2. A gene that splits patients into on and off stays with the patient."""
        change = self.output(torch.cat([self.hidden(traits), traits], -1) / 4)
        learned = (prior.logit() + _OUTPUT_GAIN * change).sigmoid()
        return learned + on_off[..., None] * (ON_OFF_SLOPE - learned)

    def loss(self, pairs: dict[str, Tensor]) -> Tensor:
        """Return the squared error of the predicted deviations, less a constant, plus the pull of the prior.

        For each gene, `pairs` has the `gram` matrix of the primaries' two deviations, their `cross` products with the
        metastases', the number `n_pairs` that these average, and a `weight`.
        """
        slopes = self(pairs["traits"], pairs["prior"], pairs["on_off"])
        error = torch.einsum("gi,gij,gj->g", slopes, pairs["gram"], slopes) - 2 * (slopes * pairs["cross"]).sum(1)
        start = pairs["prior"] + pairs["on_off"][:, None] * (ON_OFF_SLOPE - pairs["prior"])
        departure = ((slopes - start).square() * pairs["gram"].diagonal(dim1=1, dim2=2)).sum(1)
        return pairs["weight"] @ (error + _PRIOR_PAIRS / pairs["n_pairs"] * departure)
