"""The choice of a distribution for each numeric column of naive Bayes, from sufficient statistics alone."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np
from scipy.special import chdtrc

from ...data.sparse import MAX_NARROW_COLUMNS
from ...data.statistics import SufficientStatistics
from ...exceptions import DataError
from ...utils.arrays import Array, safe_divide
from ...utils.formatting import format_values
from ...utils.validation import check_choice

DISTRIBUTION_NAMES = ("auto", "gaussian", "bernoulli", "hurdle", "multinomial")
# All of these are empirical, and separate term counts from ordinary tables that have some integer columns.
_MAX_SPARSE_DENSITY = 1 / 3  # the proportion of nonzero values up to which a column is mostly zero
_MIN_COUNT_COLUMNS = 20  # that are mostly zero and have more than two values
_MAX_RARE_DENSITY, _MIN_RARE_COLUMNS = 0.1, 10  # which identify a vocabulary that is too small for the other rules
_MAX_SMALL_COUNT, _MIN_SMALL_COUNT_COLUMNS = 4, 8  # the mean nonzero value of a common word, and the fewest such words
_MIN_DISPERSION = 0.8  # the variance over the mean: about 1 or more for counts, and less for most rating scales
_MAX_RELATIVE_MEAN = 20  # of a multinomial column, over the typical nonzero value; a larger one has other units
# Whether a Poisson(λ) count is nonzero has λ / (exp(λ) - 1) of its Fisher information, which is 1/2 at this density.
_MAX_PRESENCE_DENSITY = 0.715
_HURDLE_SIGNIFICANCE_LEVEL = 0.05  # for all columns together
# Cohen's medium η². Below it, the skewness of counts costs a Gaussian more than it gains.
_MIN_HURDLE_EFFECT_SIZE = 0.06
_ROUNDING_ERROR = 1e-10  # of a difference of sums of squares, relative to them


class Distribution(IntEnum):
    """The distribution of an encoded column. The values are stored in files."""

    NONE = 0  # a constant column, or the indicator of a level
    GAUSSIAN = 1
    BINARY = 2  # Bernoulli, on the two values of the column
    PRESENCE = 3  # Bernoulli, on whether the value is nonzero
    MULTINOMIAL = 4
    COUNT_PRESENCE = 5  # the same as PRESENCE, for a column that "auto" found to be a count, so is never negative
    HURDLE = 6  # the same as PRESENCE, and a nonzero value is Gaussian

    @property
    def parameter_value(self) -> str:
        """The name of this distribution in the parameter `distribution`."""
        return "bernoulli" if self in (self.BINARY, self.PRESENCE, self.COUNT_PRESENCE) else self.name.lower()


def check_distribution(distribution: Any) -> None:
    """Raise `ValueError` unless `distribution` is a name, or a mapping from columns to names."""
    if not isinstance(distribution, Mapping):
        check_choice("distribution", distribution, DISTRIBUTION_NAMES)
        return
    for column, name in distribution.items():
        check_choice(f"distribution[{column!r}]", name, DISTRIBUTION_NAMES)


def get_measurement_distributions(statistics: SufficientStatistics) -> Array:
    """Return the `(encoded,)` distributions of a table without counts: Bernoulli for two values, or else Gaussian."""
    distributions = np.where(statistics.is_binary, Distribution.BINARY, Distribution.GAUSSIAN * statistics.is_varying)
    return distributions * ~statistics.schema.is_categorical[statistics.schema.source_column]


def select_distributions(statistics: SufficientStatistics, distribution: Any) -> Array:
    """Return the `(encoded,)` distributions for the parameter `distribution` of `NaiveBayes`."""
    distributions, requested = get_measurement_distributions(statistics), _get_requested_names(statistics, distribution)
    distributions[(requested == "gaussian") & statistics.is_varying] = Distribution.GAUSSIAN
    is_bernoulli, is_hurdle, is_multinomial = (requested == name for name in ("bernoulli", "hurdle", "multinomial"))
    if statistics.nonzero_counts is None:
        if (is_bernoulli | is_hurdle | is_multinomial).any():
            raise DataError(f"distribution={distribution!r} needs statistics that the loaded fit lacks. Call fit.")
        return distributions
    is_nonzero = statistics.nonzero_counts.any(0)
    has_two_nonzero_values = statistics.is_binary & statistics.binary_values.all(0)
    distributions[is_bernoulli & statistics.is_varying & ~has_two_nonzero_values] = Distribution.PRESENCE
    distributions[is_hurdle & statistics.is_varying & ~statistics.is_binary] = Distribution.HURDLE
    if is_multinomial.any():
        _check_multinomial_columns(statistics, is_multinomial & is_nonzero)
        distributions[is_multinomial & is_nonzero] = Distribution.MULTINOMIAL
    else:
        _assign_count_columns(distributions, statistics, np.flatnonzero((requested == "auto") & is_nonzero))
    return distributions


def _get_requested_names(statistics: SufficientStatistics, distribution: Any) -> Array:
    """Return the `(encoded,)` name that `distribution` gives each numeric column, and "" for the others."""
    schema = statistics.schema
    requested = np.full(len(schema.source_column), "", dtype=np.dtypes.StringDType())
    requested[schema.numeric_indices] = "auto" if isinstance(distribution, Mapping) else distribution
    if isinstance(distribution, Mapping):
        indices = dict(zip(schema.numeric_names, schema.numeric_indices, strict=True))
        if not schema.has_names:
            indices |= dict(zip(schema.source_column[schema.numeric_indices], schema.numeric_indices, strict=True))
        if unknown := [column for column in distribution if column not in indices]:
            raise DataError(
                f"distribution names {format_values(unknown)}, but the numeric columns of X are "
                f"{format_values(schema.numeric_names, 10)}. A categorical column takes no distribution."
            )
        requested[[indices[column] for column in distribution]] = list(distribution.values())
    return requested


def _mark_invalid_counts(statistics: SufficientStatistics) -> Array:
    """Return the mask of the encoded columns that have a negative or a missing value."""
    assert statistics.has_negative is not None
    return statistics.has_negative | (statistics.missing_weight[statistics.schema.source_column] > 0)


def _check_multinomial_columns(statistics: SufficientStatistics, is_selected: Array) -> None:
    if len(invalid := np.flatnonzero(is_selected & _mark_invalid_counts(statistics))):
        names = format_values(statistics.schema.get_encoded_names(invalid))
        raise DataError(
            f"distribution='multinomial' needs counts, but {names} has negative or missing values. "
            "Give those columns another distribution, with a dict."
        )
    if is_selected.sum() < 2:
        raise DataError(
            "distribution='multinomial' models how a row's total is divided among columns, so it needs at least two "
            f"that are not all zero, and got {is_selected.sum()}. Use 'gaussian' or 'bernoulli'."
        )


def compute_nonzero_moments(statistics: SufficientStatistics, indices: Array) -> tuple[Array, Array, Array]:
    """Return the `(class, index)` weight, mean and sum of squared deviations of the nonzero values of some columns.

    The zeros are removed from the moments of all values by reversing `merge_moments`.
    """
    assert statistics.nonzero_counts is not None
    counts, nonzero_counts = statistics.encoded_counts[:, indices], statistics.nonzero_counts[:, indices]
    means = statistics.means[:, indices] + statistics.shift[indices]
    nonzero_means = safe_divide(counts * means, nonzero_counts)
    squares = statistics.sum_squared_deviations[:, indices] - (counts - nonzero_counts) * means * nonzero_means
    is_varying = (nonzero_counts > 0) & (squares > _ROUNDING_ERROR * nonzero_counts * nonzero_means**2)
    return nonzero_counts, nonzero_means, squares * is_varying


def _compute_score_statistics(counts: Array, means: Array, squares: Array) -> Array:
    """Return n η² for each column of `(class, column)` moments, which is χ² if the class means are equal.

    η² is the fraction of the sum of squares that is between classes. For an indicator, n η² is Pearson's χ².
    """
    total_count = counts.sum(0)
    overall_mean = safe_divide((counts * means).sum(0), total_count)
    between_squares = (counts * (means - overall_mean) ** 2).sum(0)
    rounding_error = _ROUNDING_ERROR * total_count * overall_mean**2  # dominates if all values are equal
    return total_count * safe_divide(between_squares, between_squares + squares.sum(0) + rounding_error)


def _select_presence_distributions(statistics: SufficientStatistics, indices: Array) -> Array:
    """Return a Bernoulli distribution for each of the encoded columns `indices`, or a hurdle if that loses too much.

    The information about the class is that in being nonzero plus that in the nonzero values, and each part is about
    proportional to its score statistic. A column is a hurdle if the second part is the larger, is significant,
    and has at least a medium effect size.
    """
    assert statistics.has_negative is not None
    nonzero_moments, counts = compute_nonzero_moments(statistics, indices), statistics.encoded_counts[:, indices]
    rates = safe_divide(nonzero_moments[0], counts)
    presence_scores = _compute_score_statistics(counts, rates, counts * rates * (1 - rates))
    value_scores = _compute_score_statistics(*nonzero_moments)
    p_values = chdtrc(np.maximum(np.count_nonzero(rates, axis=0) - 1, 1), value_scores)
    is_hurdle = (p_values * len(indices) < _HURDLE_SIGNIFICANCE_LEVEL) & (value_scores > presence_scores)
    proportions = safe_divide(nonzero_moments[0], nonzero_count := nonzero_moments[0].sum(0))
    balance = np.minimum(2 * (1 - (proportions**2).sum(0)), 1)  # unequal classes reduce η² by about this factor
    is_hurdle &= value_scores >= _MIN_HURDLE_EFFECT_SIZE * balance * nonzero_count
    bernoulli = np.where(statistics.has_negative[indices], Distribution.PRESENCE, Distribution.COUNT_PRESENCE)
    return np.where(is_hurdle, Distribution.HURDLE, bernoulli)


def _mark_small_counts(statistics: SufficientStatistics, candidates: Array, density: Array) -> Array:
    """Return the mask of the `candidates` that are small counts with many zeros, if the table is mostly of counts."""
    assert statistics.has_negative is not None
    means, variances = statistics.centre[candidates], statistics.sd[candidates] ** 2
    is_small = ~(statistics.has_negative | statistics.is_binary)[candidates] & (density < 1 - 1e-9)
    is_small &= (density < means) & (means <= _MAX_SMALL_COUNT * density)
    is_count = is_small & (variances >= _MIN_DISPERSION * means)
    if is_count.sum() < _MIN_SMALL_COUNT_COLUMNS or (is_count | (density <= _MAX_SPARSE_DENSITY)).mean() < 0.5:
        return np.zeros(len(candidates), dtype=bool)
    return is_small & (density <= _MAX_PRESENCE_DENSITY)


def _assign_count_columns(distributions: Array, statistics: SufficientStatistics, candidates: Array) -> None:
    """Change the `distributions` of the encoded columns `candidates` if they resemble a document-term matrix.

    They do if most are mostly zero, and either many of those are not binary or the table is wide. Columns that
    contain zeros and have a similar scale are then multinomial. A mostly zero column that cannot be is modelled by
    whether it is nonzero, as it is in a narrower table of mostly rare columns, where its variance within a class may
    be nearly zero. So are small counts, since their total may be informative and their tails are far from Gaussian.
    """
    assert statistics.nonzero_counts is not None
    density = statistics.nonzero_counts[:, candidates].sum(0) / statistics.encoded_counts[:, candidates].sum(0)
    is_mostly_zero, is_valid = density <= _MAX_SPARSE_DENSITY, ~_mark_invalid_counts(statistics)[candidates]
    is_binary, is_multinomial = statistics.is_binary[candidates], np.zeros(len(candidates), dtype=bool)
    has_many_counts = (is_mostly_zero & ~is_binary).sum() >= _MIN_COUNT_COLUMNS
    is_presence = _mark_small_counts(statistics, candidates, density)
    if (has_many_counts or is_mostly_zero.sum() > MAX_NARROW_COLUMNS) and is_mostly_zero.mean() >= 0.5:
        is_presence |= is_mostly_zero
        if (is_mostly_zero & is_valid).sum() >= _MIN_COUNT_COLUMNS:
            means = statistics.centre[candidates]
            typical_value = np.median((means / density)[is_mostly_zero & is_valid])
            is_multinomial = is_valid & (density < 1 - 1e-9) & (means <= _MAX_RELATIVE_MEAN * typical_value)
            if not has_many_counts:  # beside indicators, such as one-hot codes, a common column is a measurement
                is_multinomial &= is_mostly_zero | is_binary
    elif (density <= _MAX_RARE_DENSITY).sum() >= max(_MIN_RARE_COLUMNS, len(candidates) / 2):
        is_presence |= is_mostly_zero & ~is_binary
    presence_indices = candidates[is_presence & ~is_multinomial]
    distributions[presence_indices] = _select_presence_distributions(statistics, presence_indices)
    distributions[candidates[is_multinomial]] = Distribution.MULTINOMIAL
