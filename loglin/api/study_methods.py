"""The methods of `PairedFit` for studies with judges, and for planning the next one."""

from typing import Any

import pandas as pd

from loglin.api.types import At
from loglin.evaluation import judging
from loglin.evaluation.next_pairs import next_pairs
from loglin.evaluation.power import power
from loglin.strengths.fitted import Maximised


class StudyMethods:
    _fitted: Maximised

    def reliability(
        self,
        by: str | None = None,
        splits: int = 50,
        *,
        seed: int = 0,
        at: At = None,
        executor: Any = None,
    ) -> pd.Series:
        """`separation`, the share of the strengths' variance that is not error; and `split_half`.

        That is the median correlation of the strengths from two random halves of the judges. A half
        whose strengths are not finite is fitted with `prior=0.25`.

        Args:
            by: The column of judges. By default the fit's `cluster`, or else `judge`; with
                neither, the matches are split.
            splits: How many times to split them.
            executor: A `concurrent.futures` executor or a Dask client. It changes no result.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.reliability(splits=5).round(1).to_dict()
            {'separation': 0.8, 'split_half': 0.7}
        """
        return judging.reliability(self._fitted, by, splits, seed, at, executor)

    def misfit(self, by: str = "judge") -> pd.DataFrame:
        """`infit` and `outfit`, which are 1 where results are as surprising as the model expects.

        With r a match's lead in points less its expectation, and v its variance, infit is the sum
        of r² over that of v, and outfit the mean of r² / v. A ranking counts as the `comparisons`
        of all the pairs that it orders. An infit over two SDs above the mean is `flagged`; both
        are weighted by the comparisons, and any influence.

        Args:
            by: A column, such as the judges'; or "item".

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.misfit("item").head(2).round(2)
                             infit  outfit  comparisons  flagged
            item
            Air Force         0.82    0.73           37    False
            Alab-Huntsville   0.92    0.88           32    False
        """
        return judging.misfit(self._fitted, by)

    def scores(self, by: str | None = None) -> pd.DataFrame:
        """The gradient of the log-likelihood in each parameter, from each match or each level.

        A judge's positive score for a strength says that the judge thinks more of that item than
        the fit does. Priors and random effects' distributions have no part in it.

        Args:
            by: A column over whose levels to sum, such as the judges'.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.scores("conference")["draw"].head(2).round(1).to_dict()
            {'AH': 2.8, 'CC': 12.2}
        """
        return judging.scores(self._fitted, by)

    def next_pairs(
        self,
        n: int = 10,
        *,
        top: int | None = None,
        most: int | None = None,
        among: Any = None,
        at: At = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The `n` comparisons to ask next, in turn: a row for each, with a column for each side.

        Each is the one whose expected information most lowers the total variance of the contrasts,
        given those before it. Its chances come from the strengths shrunk by empirical Bayes, lest
        it chase their noise. Where a contrast is not finite, the choice rests on `prior=0.25`.

        Args:
            top: Count only the contrasts among this many of the strongest items.
            most: Ask about no item more than this many times.
            among: Fixtures or contests to choose from, each at most once. By default they are all
                pairs, or 50,000 at random, and one may recur.
            at: The covariates of those pairs, such as the judge who will be asked.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.next_pairs(2, top=4)
                    home   away
            0     Denver  Miami
            1  Wisconsin  Miami
        """
        return next_pairs(self._fitted, n, top, most, among, at, seed)

    def power(
        self,
        quantity: str | tuple[Any, Any] | None = None,
        fixtures: Any = None,
        *,
        effect: float | None = None,
        matches: float | None = None,
        target: float = 0.8,
        alpha: float = 0.05,
        draws: int | None = None,
        seed: int = 0,
        at: At = None,
        executor: Any = None,
    ) -> pd.Series:
        """What a new study would show, were this fit the truth.

        It gives the study's `matches`, the `effect`, its `se`, the `power` of the two-sided Wald
        test that it is 0, and the matches `needed` for the `target`. With no quantity it gives the
        typical `se` of a strength and the `separation` reliability, which is then the target's.

        Args:
            quantity: Two items, for their contrast; or text, as for `estimate`.
            fixtures: The planned schedule; by default, the fitted one again. It has no `influence`.
            effect: The quantity's true value; by default, its estimate.
            matches: The size to which to scale the schedule. Random judges then each answer more,
                so list any further ones in `fixtures`. Clusters grow in number.
            draws: Find the power from this many simulated studies, not from the information.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.power("advantage[at_home]", effect=0.2).round(2)[2:].to_dict()
            {'se': 0.08, 'power': 0.76, 'target': 0.8, 'needed': 1199.0}
        """
        how = effect, matches, target, alpha, draws, seed, at, executor
        return power(self._fitted, quantity, fixtures, *how)
