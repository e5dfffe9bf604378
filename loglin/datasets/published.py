"""Published tables: those of R, gnm and BradleyTerry2, and two with open licences."""

from importlib.resources import as_file, files

import numpy as np
import pandas as pd

CEMS = "Dittrich, Hatzinger and Katzenbeisser (1998), Applied Statistics 47; via BradleyTerry2."


def _read(name: str, *factors: str) -> pd.DataFrame:
    with as_file(files(__package__) / "tables" / name) as path:
        table = pd.read_csv(path)
    return table.assign(**{f: pd.Categorical(table[f], table[f].unique()) for f in factors})


def _cited(table: pd.DataFrame, source: str) -> pd.DataFrame:
    table.attrs["source"] = source
    return table


def ice_hockey() -> pd.DataFrame:
    """The 1,083 games of 58 NCAA men's ice hockey teams in 2009/10, on an unbalanced schedule.

    `at_home` is 0 where the game was on neutral ice.
    """
    games = _read("icehockey.csv")
    table = {
        "date": pd.to_datetime(games["date"].astype(str), format="%Y%m%d"),
        "home": games["opponent"],
        "away": games["visitor"],
        "home_score": games["o_goals"],
        "away_score": games["v_goals"],
        "at_home": games["home.ice"].astype(int),
        "conference": games["conference"],
    }
    return _cited(pd.DataFrame(table), "collegehockeystats.net; via BradleyTerry2.")


def football() -> pd.DataFrame:
    """The English Premier League from 2008/09 to 2012/13. `result` is H, D or A."""
    matches = _read("football.csv")
    matches["result"] = matches["result"].map({1: "H", 0: "D", -1: "A"})
    return _cited(matches, "ESPN Soccernet; via BradleyTerry2.")


def baseball() -> pd.DataFrame:
    """`home_wins` and `away_wins` for each pair of seven baseball teams in 1987."""
    series = _read("baseball.csv").set_axis(["home", "away", "home_wins", "away_wins"], axis=1)
    return _cited(series, "Agresti (2002), Categorical Data Analysis, p. 438; via BradleyTerry2.")


def cems() -> pd.DataFrame:
    """303 students' preferences among six management schools, with the students' covariates.

    `preferred` is "first", "neither" or "second", and missing where no answer was given.
    """
    answers = _read("CEMS_preferences.csv")
    chosen = [answers[column] == 1 for column in ("win1", "tied", "win2")]
    preferred = pd.Series(np.select(chosen, ["first", "neither", "second"], ""))
    table = answers[["student", "school1", "school2"]].assign(
        preferred=preferred.where(preferred != "")
    )
    return _cited(table.merge(_read("CEMS_students.csv"), on="student"), CEMS)


def cems_schools() -> pd.DataFrame:
    """The six schools of `cems`. `LAT` is 1 for those in a Latin country."""
    return _cited(_read("CEMS_schools.csv").set_index("school")[["LAT"]], CEMS)


def mental_health() -> pd.DataFrame:
    """Counts of children by mental health (`MHS`) and their parents' status (`SES`)."""
    source = "Srole et al. (1978), Mental Health in the Metropolis; via gnm."
    return _cited(_read("mentalHealth.csv", "SES", "MHS"), source)


def occupational_status() -> pd.DataFrame:
    """Counts of men by their father's status (`origin`) and their own (`destination`)."""
    source = "Goodman (1979), Journal of the American Statistical Association 74; via R."
    return _cited(_read("occupationalStatus.csv", "origin", "destination"), source)


def back_pain() -> pd.DataFrame:
    """The progress of 101 patients (`pain`, ordered from worse), with three prognostic scores."""
    patients = _read("backPain.csv")
    better = [f"{degree}.improvement" for degree in ("slight", "moderate", "marked")]
    order = ["worse", "same", *better, "complete.relief"]
    patients["pain"] = pd.Categorical(patients["pain"], order, ordered=True)
    return _cited(
        patients, "Anderson (1984), Journal of the Royal Statistical Society B 46; via gnm."
    )


def voting() -> pd.DataFrame:
    """The `percentage` voting Labour, of `total` people, by class of origin and of destination."""
    source = "Clifford and Heath (1993), Journal of the Royal Statistical Society A 156; via gnm."
    return _cited(_read("voting.csv", "origin", "destination"), source)


def barley() -> pd.DataFrame:
    """The proportion `y` of leaf area blotched, for ten varieties of barley at nine sites."""
    return _cited(
        _read("barley.csv", "site", "variety"), "Wedderburn (1974), Biometrika 61; via gnm."
    )


def yaish() -> pd.DataFrame:
    """Counts of Israeli men by education, class of origin and class of destination."""
    source = "Yaish (1998), D.Phil. thesis, University of Oxford; via gnm."
    return _cited(_read("yaish.csv", "educ", "orig", "dest"), source)


def llm_votes() -> pd.DataFrame:
    """8,931 votes by 124 crowd workers between the answers of 59 language models to 13 prompts.

    `winner` is "left", "right" or "tie".
    """
    source = "Dmitry Ustalov, LLMFAO, github.com/dustalov/llmfao; CC BY 4.0. Five columns are kept."
    return _cited(_read("llmfao.csv.xz"), source)


def internationals() -> pd.DataFrame:
    """The 49,520 men's international football matches from 1872 to July 2026.

    `at_home` is 0 where the ground was neutral.
    """
    matches = _read("internationals.csv.xz")
    matches["date"] = pd.to_datetime(matches["date"])
    matches["at_home"] = 1 - matches.pop("neutral").astype(int)
    return _cited(matches, "Mart Jürisoo, github.com/martj42/international_results; CC0.")
