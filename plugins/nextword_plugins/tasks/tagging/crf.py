"""The linear-chain CRF of Lafferty et al. (2001), "Conditional Random Fields", on a network's scores.

score(y) = start[y₁] + Σ_t emissions_t[y_t] + Σ_t transitions[y_{t−1}, y_t] + end[y_T]
p(y) = exp score(y) / Σ_y' exp score(y')
"""

import torch
from torch import Tensor, nn

from nextword.errors import require

FORBIDDEN = -1e9  # not −∞, whose gradient is not a number where a tag cannot be reached


class CRF(nn.Module):
    """A CRF over K tags. Tag K stands for the sentence's edge, so one matrix holds start, transitions and end."""

    allowed: Tensor

    def __init__(self, allowed: Tensor) -> None:
        """`allowed[j, k]` says whether tag k may follow tag j."""
        super().__init__()
        self.register_buffer("allowed", allowed, persistent=False)
        self.transitions = nn.Parameter(torch.zeros(allowed.shape))

    def nll(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """[B,T,K], [B,T], [B,T] -> −log p(tags) [B], by the forward algorithm. A row without tags has 0."""
        emissions, start, transitions, end = self._scores(emissions, mask)
        tags = tags.masked_fill(~mask, 0)
        steps = torch.cat([start[tags[:, :1]], transitions[tags[:, :-1], tags[:, 1:]]], 1)  # [B,T]
        steps = (steps + emissions.gather(2, tags[..., None])[..., 0]).masked_fill(~mask, 0)
        last_tags = tags[torch.arange(len(tags)), mask.sum(1) - 1]
        gold = steps.sum(1) + end[last_tags]

        first, *later = emissions.unbind(1)
        alpha = start + first  # [B,K]: the log of the summed score of all paths so far, by their last tag
        for scores, is_token in zip(later, mask[:, 1:, None].unbind(1), strict=True):
            alpha = (scores + (alpha[:, :, None] + transitions).logsumexp(1)).where(is_token, alpha)
        return ((alpha + end).logsumexp(1) - gold).masked_fill(~mask[:, 0], 0)

    @torch.no_grad()
    def viterbi(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """[B,T,K], [B,T] -> the best tags [B,T]. On the padding a row repeats its last."""
        emissions, start, transitions, end = self._scores(emissions, mask)
        best = start + emissions[:, 0]
        backpointers = []
        stay = torch.arange(len(start), device=start.device)
        for time in range(1, emissions.size(1)):
            scores, previous = (best[:, :, None] + transitions).max(1)  # [B,K] each
            best = (scores + emissions[:, time]).where(mask[:, time, None], best)
            backpointers.append(previous.where(mask[:, time, None], stay))
        path = [(best + end).argmax(1, keepdim=True)]
        for previous in reversed(backpointers):
            path.append(previous.gather(1, path[-1]))
        return torch.cat(path[::-1], 1)

    def _scores(self, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the emissions, start [K], transitions [K,K] and end [K], in at least float32."""
        require((mask[:, 1:] <= mask[:, :-1]).all(), "A CRF's mask may have no holes: padding comes after the tags.")
        dtype = torch.promote_types(emissions.dtype, torch.float32)
        scores = self.transitions.to(dtype).masked_fill(~self.allowed, FORBIDDEN)
        return emissions.to(dtype), scores[-1, :-1], scores[:-1, :-1], scores[:-1, -1]
