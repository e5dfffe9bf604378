"""The generalised linear models that have R references."""

import numpy as np
from support import classic, reference

import loglin as ll

WHEAT = "I(yield / 1000) ~ tillage + summerCrop + manure + N + MTD"
VOTES = "I(votes / total) ~ origin + destination"
FORMULAS = {
    "glm_gaussian": WHEAT,
    "glm_gaussian_weighted": WHEAT,
    "glm_gamma_inverse": WHEAT,
    "glm_gamma_log_weighted": WHEAT,
    "glm_inverse_gaussian_weighted": WHEAT,
    "glm_binomial_logit": VOTES,
    "glm_binomial_probit": VOTES,
    "glm_binomial_cloglog": VOTES,
    "glm_poisson_offset": "votes ~ origin + destination + offset(log(total))",
    "glm_poisson_weighted": "count ~ SES + MHS",
    "glm_quasipoisson_weighted": "count ~ class + vote * religion",
}
FACTORS = {
    "wheat": ["tillage", "summerCrop", "manure", "N"],
    "voting": ["destination"],
    "mentalHealth": ["SES", "MHS"],
    "cautres": ["vote", "class", "religion"],
}


def fit_case(case, **options):
    expected = reference(case)
    name = expected["data"].removeprefix("classic/").removesuffix(".csv")
    table = classic(name, *FACTORS[name])
    table["w"] = 1 + np.arange(len(table)) % 3
    if name == "voting":
        table["votes"] = (table.percentage * table.total / 100).round()
    family = expected["family"].replace(".", "_")
    link = expected["link"].replace("1/mu^2", "inverse_squared")
    weights = expected.get("weights")
    return expected, ll.gnm(
        FORMULAS[case], table, family=family, link=link, weights=weights, **options
    )


def as_in_r(labelled):
    def rename(name):
        return "(Intercept)" if name == "Intercept" else name.replace("[T.", "").replace("]", "")

    return labelled.rename(index=rename)
