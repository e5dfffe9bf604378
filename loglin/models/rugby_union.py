"""Rugby union with bonus points (Hamilton and Firth 2021, arXiv:2112.11262)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, Unpack

from loglin.api.model import Model
from loglin.api.types import E, OptionsButPrior, Priors
from loglin.contests.outcomes import Outcome, Outcomes
from loglin.data.table import listing
from loglin.errors import ModelError
from loglin.models.rugby_points import SYSTEMS, RugbyPoints

System = Literal["standard", "southern", "top14", "six_nations"]
Bonus = Literal[
    "opposed", "independent", "offence_defence", "by_result", "by_closeness", "by_winner"
]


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


def rugby(
    system: System | RugbyPoints = "standard",
    bonus: Bonus | None = None,
    advantage: Literal["common", "team"] | bool | None = "common",
    prior: Priors = 0,
    *,
    at_home: str | None = None,
    **options: Unpack[OptionsButPrior[E]],
) -> Model[E]:
    """League points for the result, for a narrow loss and for tries.

    It also reads `home_tries` and `away_tries`, unless the system has `try_bonus=0`.

    Args:
        system: "standard", "southern", "top14", "six_nations", or your own `RugbyPoints`.
        bonus: How the try bonus is modelled. "opposed" (the default) makes it a contest between
            the sides, "independent" ignores the opponent, and "offence_defence" gives each team
            two strengths. "by_result", "by_closeness" and "by_winner" (the default where only a
            winner can earn it) let it depend on the result, and need every match's tries.
        advantage: "common"; "team", for one of each team's own; or None.
        prior: The weight of a prior on the strengths, or a `Prior`.
        at_home: A column that is 1 where the home side is at home, and 0 on neutral ground.
    """
    advantage = ("common" if advantage else None) if isinstance(advantage, bool) else advantage
    points = system if isinstance(system, RugbyPoints) else _choose("system", system, SYSTEMS)
    form = _bonus_form(points, bonus)
    if advantage not in ("common", "team", None) or (at_home and not advantage):
        raise ModelError(
            f"advantage is {advantage!r}. Use 'common' or 'team', with at_home='column' if some "
            "venues are neutral; or None."
        )
    sets = {"offence": "", "defence": "defended"} if bonus == "offence_defence" else {"": ""}
    if advantage == "team" and not at_home:
        terms = [_strength(*each, side) for side in ("home", "away") for each in sets.items()]
    else:
        terms = [_strength(*each) for each in sets.items()]
        terms += [f"advantage({at_home or ''})"] if advantage else []
    if advantage == "team" and at_home:
        # A team's edge adds half to its strength at home, and takes half from it away.
        form = form.with_pair("edge", lambda _, home, away: (home / 2, -away / 2))
        terms.append(f"{_strength('edge', 'edge')}:{at_home}")
    formula = f"{' + '.join(form.blocks)} ~ {' + '.join([*terms, 'narrow', 'draw', *form.terms])}"
    options.setdefault("grand_slam", points.grand_slam)
    return Model(formula, form.outcomes(), prior=prior, **options)


def _bonus_form(points: RugbyPoints, bonus: str | None) -> Form:
    if not points.try_bonus and bonus is None:
        return Form({"result": points.results()}, [])
    if points.winner_only and bonus in list(FORMS):
        raise ModelError(
            f"Only a winner has this system's try bonus, which bonus={bonus!r} can't express. "
            f"Use {listing(JOINT_FORMS)}."
        )
    default = "by_winner" if points.winner_only else "opposed"
    return _choose("bonus", bonus or default, FORMS | JOINT_FORMS)(points)


def _strength(name: str, score: str, side: str = "") -> str:
    named = {"score": score, "name": "_".join(filter(None, [side, name]))}
    options = "".join(f', {key}="{value}"' for key, value in named.items() if value)
    return f"strength(home, away{options}{f', side={side}' if side else ''})"


def _choose(option: str, name: Any, known: dict[str, Any]) -> Any:
    if not isinstance(name, str):
        raise ModelError(f"{option} is one of {listing(known)}. Data go to rugby().fit(matches).")
    if name not in known:
        raise ModelError(f"{option} is {name!r}. Use {listing(known)}.")
    return known[name]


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
