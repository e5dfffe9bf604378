"""Rugby union with bonus points (Hamilton and Firth 2021, arXiv:2112.11262)."""

from typing import Any, Literal, Unpack

from loglin.api.model import Model
from loglin.api.types import E, OptionsButPrior, Priors
from loglin.data.table import listing
from loglin.errors import ModelError
from loglin.models.rugby_bonuses import FORMS, JOINT_FORMS, Form
from loglin.models.rugby_points import SYSTEMS, RugbyPoints

System = Literal["standard", "southern", "top14", "six_nations"]
Bonus = Literal[
    "opposed", "independent", "offence_defence", "by_result", "by_closeness", "by_winner"
]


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
