"""The count features of naive Bayes: given its total, a row is multinomial with its class's shares θ ~ Dirichlet(α).

Log densities omit the multinomial coefficient, which all classes share, and extend to fractional values such as
TF-IDF. See Murphy (2012), Machine Learning: A Probabilistic Perspective, sections 3.4 and 3.5.5.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from ...data.encoded import EncodedData
from ...data.sparse import get_entry_rows
from ...data.statistics import SufficientStatistics
from ...exceptions import DataError
from ...utils.arrays import Array, safe_log
from ..base import LogProbaFunction

# The mean default α, in mean nonzero values. Empirical: dependence between words makes the log-loss of 1 worse.
_PRIOR_OCCURRENCES = 2
_POOLED_FRACTION = 0.1  # of the prior's mass; empirical: more suits unbalanced word counts, and less suits TF-IDF
LOG_ZERO = -1e30  # replaces -inf, which a matrix product with 0 would turn into NaN


@dataclass(frozen=True)
class MultinomialFeatures:
    """The encoded columns `indices`, with α equal to `fixed_pseudo_count` if that is given."""

    statistics: SufficientStatistics
    indices: Array
    fixed_pseudo_count: float | None = None

    @cached_property
    def _nonzero_counts(self) -> Array:
        assert self.statistics.nonzero_counts is not None
        return self.statistics.nonzero_counts[:, self.indices]

    @cached_property
    def totals(self) -> Array:
        """The `(class, feature)` sums of the values, recovered from the class means."""
        means = self.statistics.means[:, self.indices] + self.statistics.shift[self.indices]
        return np.maximum(means, 0) * self.statistics.counts[:, None] * (self._nonzero_counts > 0)

    @cached_property
    def pseudo_counts(self) -> Array:
        """The `(feature,)` α.

        The default is in proportion to the values, so that it suits TF-IDF as it does counts. Part of its mass follows
        the features' totals over all classes (Zhai and Lafferty, 2001), since a uniform prior alone pulls a small class
        away from the others on common features.
        """
        if self.fixed_pseudo_count is not None:
            return np.full(len(self.indices), float(self.fixed_pseudo_count))
        pooled_totals = self.totals.sum(0)
        mean = _PRIOR_OCCURRENCES * pooled_totals.sum() / self._nonzero_counts.sum()
        return mean * (1 - _POOLED_FRACTION + _POOLED_FRACTION * pooled_totals / pooled_totals.mean())

    def describe_prior(self) -> str:
        """Return a description of the prior, for the report."""
        prior = f"a Dirichlet({self.pseudo_counts[0]:.3g}) prior in each class"
        if self.fixed_pseudo_count is None:
            prior = (
                f"a Dirichlet prior in each class, with a mean parameter of {self.pseudo_counts.mean():.3g}, that "
                "shrinks them towards equal shares and towards those of all classes together"
            )
        return f"{len(self.indices):,} columns are multinomial counts, whose shares have {prior}. "

    @cached_property
    def concentration(self) -> Array:
        """The `(class, feature)` parameters of the Dirichlet posterior."""
        return self.totals + self.pseudo_counts

    @cached_property
    def _total_concentration(self) -> Array:
        return self.concentration.sum(1, keepdims=True)

    @cached_property
    def _numeric_columns(self) -> Array:
        return np.searchsorted(self.statistics.schema.numeric_indices, self.indices)

    def encode(self, rows: EncodedData) -> tuple[sparse.csr_array, sparse.csr_array | None]:
        """Return the `(row, feature)` values with 0 for a missing one, and the indicators of any missing ones."""
        has_all_columns = len(self.indices) == rows.numeric.shape[1]
        values = sparse.csr_array(rows.numeric if has_all_columns else rows.numeric[:, self._numeric_columns])
        if (is_negative := values.data < 0).any():
            (name,) = self.statistics.schema.get_encoded_names(self.indices[values.indices[is_negative][:1]])
            raise make_negative_count_error(name, values.data[is_negative][0])
        if not (is_missing := np.isnan(values.data)).any():
            return values, None
        return tuple(
            sparse.csr_array((data, values.indices, values.indptr), values.shape)
            for data in (np.nan_to_num(values.data), 1.0 * is_missing)
        )

    def make_log_density_function(self, shares: Array) -> LogProbaFunction:
        """Return a function to the `(draw × class, row)` values of Σ xⱼ log θⱼ, for `(draw, class, feature)` `shares`.

        A missing value restricts θ to the other features, over which it is normalised again.
        """
        shares = shares.reshape(-1, len(self.indices))
        log_shares = safe_log(np.ascontiguousarray(shares.T))
        np.maximum(log_shares, LOG_ZERO, out=log_shares)

        def compute_log_density(rows: EncodedData) -> Array:
            values, missing = self.encode(rows)
            log_density = values @ log_shares
            if missing is not None:
                observed_share = np.maximum(1 - missing @ shares.T, np.finfo(float).tiny)
                log_density -= values.sum(1)[:, None] * np.log(observed_share)
            return log_density.T

        return compute_log_density

    def compute_predictive_log_density(self, rows: EncodedData, left_out_weight: Array | None = None) -> Array:
        """Return the `(class, row)` Dirichlet-multinomial log densities.

        With posterior parameters a and the rising factorial (a)ₓ = Γ(a + x) / Γ(a), that is Π (aⱼ)ₓⱼ / (Σ a)_Σx over
        the observed features. A `(class, row)` `left_out_weight` w first subtracts w x from a.
        """
        values, missing = self.encode(rows)
        entry_rows, row_totals = get_entry_rows(values), values.sum(1)
        by_entry, by_row = self.concentration[:, values.indices], self._total_concentration
        if missing is not None:
            by_row = np.maximum(by_row - (missing @ self.concentration.T).T, self.pseudo_counts.min())
        if left_out_weight is not None:
            by_entry = by_entry - left_out_weight[:, entry_rows] * values.data
            by_entry = np.maximum(by_entry, self.pseudo_counts[values.indices])
            by_row = by_row - left_out_weight * row_totals
        terms = _compute_log_rising_factorial(by_entry, values.data)
        numerators = np.array([np.bincount(entry_rows, class_terms, len(rows)) for class_terms in terms])
        return numerators - _compute_log_rising_factorial(by_row, row_totals)


def _compute_log_rising_factorial(base: Array, length: Array) -> Array:
    return gammaln(base + length) - gammaln(base)


def make_negative_count_error(name: str, value: float) -> DataError:
    """Return the error for the negative `value` in the count column `name`."""
    return DataError(
        f"Column {name!r} has the negative value {value:g}, but it was fitted as a count. Correct the value, or fit "
        "with distribution='gaussian'."
    )
