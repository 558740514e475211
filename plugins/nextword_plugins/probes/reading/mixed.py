"""A linear mixed model with crossed random effects, as lme4 fits it (Bates et al., 2015), through `mixedlm`."""

import math
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from nextword.errors import UserError

Z = float(special.ndtri(0.975))


class MixedFit(NamedTuple):
    """A fit by maximum likelihood, so that its likelihood can be set against that of other fixed effects."""

    weights: np.ndarray  # [k]; 0 for a term that repeats others
    covariance: np.ndarray  # [k,k]
    log_likelihood: float
    deviations: dict[str, float]  # of each random effect, and of the residuals
    singular: bool  # whether some random effect's variance is estimated as 0
    converged: bool

    def interval(self, contrast: np.ndarray) -> tuple[float, float, float]:
        """Return `contrast` [k] times the weights, and Wald's 95% interval."""
        estimate = float(contrast @ self.weights)
        half_width = Z * math.sqrt(contrast @ self.covariance @ contrast)
        return estimate, estimate - half_width, estimate + half_width


def fit_mixed(
    x: np.ndarray, y: np.ndarray, readers: np.ndarray, items: np.ndarray, slopes: Mapping[str, np.ndarray]
) -> MixedFit:
    """Fit `y` [n] on `x` [n,k], whose first column is ones, with intercepts for readers and items.

    Readers also get a slope for each of `slopes` [n], which is centred, and uncorrelated with the others.
    """
    import mixedlm
    import pandas

    names = [f"x{index}" for index in range(1, x.shape[1])]
    frame = pandas.DataFrame(x[:, 1:], columns=names).assign(y=y, reader=readers, item=items)
    terms = ["1", *names, "(1 | reader)", "(1 | item)"]
    labels = {}  # by the name in the formula
    units = {}
    for index, (label, values) in enumerate(slopes.items()):
        units[f"slope{index}"] = values.std() or 1  # the fit is steadier in standard units
        frame[f"slope{index}"] = (values - values.mean()) / units[f"slope{index}"]
        terms.append(f"(0 + slope{index} | reader)")
        labels[f"slope{index}"] = f"reader: {label}"
    try:
        with warnings.catch_warnings(action="ignore"):  # of singular and unconverged fits, which the result reports
            fit = mixedlm.lmer(f"y ~ {' + '.join(terms)}", frame, REML=False)
    except (ValueError, np.linalg.LinAlgError) as error:
        raise UserError(f"The mixed model cannot be fitted: {error}") from None

    kept = [["(Intercept)", *names].index(name) for name in fit.fixef()]
    weights = np.zeros(x.shape[1])
    weights[kept] = fit.beta
    covariance = np.zeros((len(weights), len(weights)))
    covariance[np.ix_(kept, kept)] = fit.vcov()
    deviations = {
        labels.get(term, group.partition(".")[0]): math.sqrt(variance) / float(units.get(term, 1))
        for group, variances in fit.VarCorr().as_dict().items()
        for term, variance in variances.items()
    }
    deviations["residual"] = float(fit.sigma)
    return MixedFit(weights, covariance, -float(fit.deviance) / 2, deviations, fit.is_singular(), bool(fit.converged))
