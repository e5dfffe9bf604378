"""Comparing a paired model with everything that one of the R references records."""

from support import close, field

NORMALISATIONS = {"generalised_mean_one": "logistic", "arithmetic_mean_one": "arithmetic"}


def structural(fit):
    """The references' `home` is half of `advantage`."""
    table = fit.tidy()[["estimate", "se"]]
    if "advantage" in table.index:
        table.loc["home"] = table.loc["advantage"] / 2
    return table


def check_against(expected, model, matches, renamed=None, **options):
    """`renamed` maps the model's structural parameters to the reference's names."""
    fit = model.fit(matches, **options)
    close(fit.llf, expected["loglik"])
    assert (fit.rank, fit.nobs) == (expected["rank"], expected["n_matches"])

    for key, rule in NORMALISATIONS.items():
        normalised, recorded = model.replace(normalise=rule).fit(matches, **options), expected[key]
        close(normalised.strengths()["estimate"], recorded["log_strength"])
        close(normalised.strengths()["se"], recorded["log_strength_se"])
        table = structural(normalised).rename(renamed or {})
        for column in ("estimate", "se"):
            close(table[column], field(recorded["structural"], column))

    by_default = expected["generalised_mean_one"]
    close(fit.strengths()["estimate"], by_default["log_strength"])
    errors = expected.get("as_fitted", {}).get("log_strength")
    close(fit.strengths()["se"], field(errors, "se") if errors else by_default["log_strength_se"])
    close(fit.strengths()["quasi_se"] ** 2, expected["quasi_variance"], 0, rtol=1e-3)
    contrasts = {
        team: fit.contrast(team, expected["reference_team"]) for team in expected["contrast"]
    }
    close({k: c.estimate for k, c in contrasts.items()}, expected["contrast"])
    close({k: c.se for k, c in contrasts.items()}, expected["contrast_se"])
    check_table_and_forecasts(expected, fit, matches)


def check_table_and_forecasts(expected, fit, matches):
    table = fit.table()
    close(table["points"], expected["actual_points"])
    close(table["expected_points"], expected["expected_points"])
    close(table["projected"], expected["pppm"])
    for position, block in enumerate(fit.model.layout.blocks):
        recorded = [list(list(row.values())[3 + position].values()) for row in expected["fitted"]]
        close(fit.predict(matches.head(5), block.name), recorded)


def check_home_and_away(expected, model, matches, points_per_unit=1):
    """For a model with sets of strengths called home and away."""
    for key, rule in NORMALISATIONS.items():
        fit, recorded = model.replace(normalise=rule).fit(matches), expected[key]
        for side in ("home", "away"):
            close(fit.strengths(side)["estimate"], recorded["log_strength"][side])
            close(fit.strengths(side)["se"], recorded["log_strength_se"][side])
        for column in ("estimate", "se"):
            close(structural(fit)[column], field(recorded["structural"], column))

    fit, baseline = model.fit(matches), f"home[{expected['reference_team']}]"
    close(fit.llf, expected["loglik"])
    assert (fit.rank, fit.nobs) == (expected["rank"], expected["n_matches"])
    close(
        fit.strengths("home")["estimate"], expected["generalised_mean_one"]["log_strength"]["home"]
    )
    away = {t: fit.estimate({f"away[{t}]": 1, baseline: -1}) for t in expected["contrast"]["away"]}
    close({t: c.estimate for t, c in away.items()}, expected["contrast"]["away"])
    close({t: c.se for t, c in away.items()}, expected["contrast_se"]["away"])
    scaled = {
        key: {team: points_per_unit * value for team, value in expected[key].items()}
        for key in ("actual_points", "expected_points", "pppm")
    }
    check_table_and_forecasts(expected | scaled, fit, matches)
