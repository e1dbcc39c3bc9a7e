"""The method `check_support` of every classifier."""

from abc import abstractmethod
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ..data.dask import is_dask
from ..data.encoded import EncodedData
from ..data.preprocessing import Preprocessor
from ..data.ranges import compute_ranges, round_ranges
from ..exceptions import DataError, UnavailableError
from ..models.support import CalibratedDistance, Support, find_outside_values
from ..utils.formatting import annotate_frame
from .state import FittedMixin, FittedState


class SupportMixin(FittedMixin):
    """The comparison of new rows with the training rows."""

    @abstractmethod
    def _make_preprocessor(self) -> Preprocessor:
        """Return the input requirements of the classifier."""

    def get_development_state(self) -> FittedState:
        """Return the state whose training rows `check_support` refers to. `evaluate` uses it too.

        Returns
        -------
        FittedState
            `state_` or, in a wrapper of one fitted bayesclf classifier, that of the classifier.
        """
        _ = self.fit_  # after `partial_fit`, this completes the state
        return self.state_

    def check_support(self, X: Any, *, reference: Any = None) -> pd.DataFrame:
        """Find the values outside the training range, and score how unusual each row is as a whole.

        A prediction for such a row is an extrapolation, however narrow its interval. A saved classifier gives the same
        result without its training rows. To that end, each range is rounded outwards by less than 5% of its width.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to check, in memory. They may have missing values and new levels.
        reference : DataFrame or array-like of shape (n_reference_rows, n_features), optional
            A random sample of the training rows, from which to compute `distance` and `p_value`. Without it, those are
            NaN after `partial_fit` or a fit on Dask.

        Returns
        -------
        DataFrame
            With the index of `X`, and these columns:

            - `is_outside`: whether `outside_columns` has any entry.
            - `outside_columns`: a tuple of the columns with a number outside the training range, or with a level that
              no training row has. A new group of a group term does not count.
            - `distance`: the Mahalanobis distance from the training rows, with a term for the rarity of each level.
            - `p_value`: the probability that a row of the training population has a larger distance. So about 5% of
              such rows are below 0.05. For n training rows, the least value is about 2 / n, or 0.001 if that is more.

        Raises
        ------
        DataError
            If `X` lacks a column, or has an invalid value or a misspelling of a level.
        UnavailableError
            If the classifier is from a file of an earlier release, without its training rows.

        Examples
        --------
        >>> import pandas as pd, bayesclf as bc
        >>> X = pd.DataFrame({"age": range(20, 80), "dose": [1, 2, 3] * 20})
        >>> classifier = bc.LDA(inference="map").fit(X, [0, 1] * 30)
        >>> classifier.check_support(pd.DataFrame({"age": [56, 560], "dose": 2}))["outside_columns"].tolist()
        [(), ('age',)]
        """
        state = self.get_development_state()
        assert state.fit is not None
        model = state.fit.model
        with self._enter_operation("Checking"):
            rows, support = self._encode_any_levels(X), state.get_support()
            if reference is not None:
                support = self._calibrate_support(support, self._encode_any_levels(reference))
            if support is None:
                raise UnavailableError(
                    "check_support needs the ranges of the training columns, which a file of an earlier release does "
                    "not have. Pass the training rows as reference=, or fit again."
                )
            is_outside = find_outside_values(model.statistics, support.ranges, rows)
            distances = p_values = np.full(len(rows), np.nan)
            if support.distance is not None:
                distances = support.distance.distance.compute(rows)
                p_values = support.distance.compute_p_values(distances)
        names = [model.schema.names[index] for index in is_outside.indices]
        columns = {
            "is_outside": np.diff(is_outside.indptr) > 0,
            "outside_columns": [tuple(names[start:stop]) for start, stop in pairwise(is_outside.indptr)],
            "distance": distances,
            "p_value": p_values,
        }
        note = {"p_value": "this fit kept no rows to calibrate it on; pass a sample of them as reference="}
        return annotate_frame(pd.DataFrame(columns, rows.names), note if support.distance is None else {})

    def _encode_any_levels(self, X: Any) -> EncodedData:
        """Encode `X` as `encode` does, but accept missing values and new levels in every column."""
        if is_dask(X):
            raise DataError("X is a Dask collection, but check_support needs a table in memory. Use X.map_partitions.")
        schema, search = self.fit_.schema, self.state_.search
        schema = replace(schema, pooled_columns=tuple(schema.levels), imputed_columns=tuple(schema.levels))
        preprocessor = replace(self._make_preprocessor(), predicts_missing=True)
        return preprocessor.encode_new_rows(schema, X if search is None else search.add_column_names(X))

    def _calibrate_support(self, support: Support | None, reference: EncodedData) -> Support:
        """Return `support` with the distance of the `reference` rows, and with their ranges if it is None."""
        if len(reference) < 2:
            raise DataError(f"reference has {len(reference)} row(s). Pass a sample of at least two training rows.")
        schema = self.fit_.schema
        ranges = round_ranges(compute_ranges(schema, reference)) if support is None else support.ranges
        labelled = replace(reference, y=np.zeros(len(reference), dtype=int))  # the distance does not use the labels
        return Support(ranges, CalibratedDistance.from_rows(schema, labelled))
