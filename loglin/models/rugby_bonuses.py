"""The ways of modelling the try bonus. Each gives blocks of outcomes and structural terms."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from loglin.contests.outcomes import Outcome, Outcomes
from loglin.models.rugby_points import RugbyPoints


class Form(NamedTuple):
    blocks: dict[str, dict[str, Outcome]]
    terms: list[str]

    def with_pair(self, name: str, pair: Callable[[str, float, float], Any]) -> "Form":
        """Give each outcome a two-sided attribute, from its block's name and its points."""
        blocks = {
            block: {
                label: _outcome(o.condition, o.points, o.attributes, {name: pair(block, *o.points)})
                for label, o in outcomes.items()
            }
            for block, outcomes in self.blocks.items()
        }
        return Form(blocks, self.terms)

    def outcomes(self) -> list[Outcomes]:
        return [Outcomes(name, outcomes) for name, outcomes in self.blocks.items()]


def opposed(system: RugbyPoints) -> Form:
    blocks = {"result": system.results(), "bonus": system.bonuses()}
    return Form(blocks, ["neither"] if system.try_lead else ["both", "neither"])


def independent(system: RugbyPoints) -> Form:
    bonuses = {f"{side}_bonus": system.own_bonus(side) for side in ("home", "away")}
    return Form({"result": system.results()} | bonuses, ["try_bonus"])


def offence_defence(system: RugbyPoints) -> Form:
    """Defence earns the result's points, and the bonus that it denies the opponent."""

    def defended(block: str, home: float, away: float) -> tuple[float, float]:
        denied = system.try_bonus - away, system.try_bonus - home
        return (home, away) if block == "result" else denied

    return Form(opposed(system).blocks, []).with_pair("defended", defended)


def joint(system: RugbyPoints, wide: str, narrow: str, draw: str) -> Form:
    """One block of results with their bonuses. Results of one name share the bonus's terms."""
    outcomes: dict[str, Outcome] = {}
    terms: dict[str, int] = {}
    for result, first in system.results().items():
        kind = {"wide": wide, "narrow": narrow, "draw": draw}[result.split("_")[0]]
        winner = {"win": "home", "loss": "away"}.get(result.split("_")[-1])
        for bonus, second, role in _bonuses_after(system, winner):
            # Among results that include a draw, no side is the loser.
            own = {f"{kind}_{role}": 1} if role and (kind, role) != (draw, "loser_only") else {}
            outcomes[f"{result}:{bonus}"] = _outcome(
                " and ".join(filter(None, [first.condition, second.condition])),
                [a + b for a, b in zip(first.points, second.points, strict=True)],
                first.attributes,
                second.attributes,
                own,
            )
            terms |= own
    return Form({"result": outcomes}, list(terms))


def _bonuses_after(
    system: RugbyPoints, winner: str | None
) -> Iterator[tuple[str, Outcome, str | None]]:
    """The bonuses that a result allows, each with its structural role; the baseline has none."""
    if not system.winner_only:
        for label, outcome in system.bonuses().items():
            is_baseline = label.endswith("_only") and winner in (None, label.split("_")[0])
            role = "loser_only" if label.endswith("_only") else label
            yield label, outcome, None if is_baseline else role
    elif winner:
        earned, missed = system.own_bonus(winner).values()
        yield "bonus", earned, "bonus"
        yield "none", missed, None
    else:
        yield "none", Outcome(), None


def _outcome(condition: str | None, points: Any, *attributes: Any) -> Outcome:
    return Outcome(condition, points, **{k: v for each in attributes for k, v in each.items()})


JOINT_FORMS: dict[str, Callable[[RugbyPoints], Form]] = {
    "by_result": partial(joint, wide="wide", narrow="narrow", draw="drawn"),
    "by_closeness": partial(joint, wide="wide", narrow="close", draw="close"),
    "by_winner": partial(joint, wide="decided", narrow="decided", draw="drawn"),
}
FORMS = {"opposed": opposed, "independent": independent, "offence_defence": offence_defence}
