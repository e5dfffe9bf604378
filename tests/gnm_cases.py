"""The nonlinear models that have R references."""

import pandas as pd
from support import classic

import loglin as ll

MOBILITY = ("occupationalStatus", "origin", "destination")
CASES = {
    "gnm_rc1_mentalHealth": (("mentalHealth", "SES", "MHS"), "count ~ SES + MHS + Mult(SES, MHS)"),
    "gnm_rc_homogeneous_occupationalStatus": (
        MOBILITY,
        "count ~ origin + destination + Diag(origin, destination) + MultHomog(origin, destination)",
    ),
    "gnm_quasi_symmetry_occupationalStatus": (
        MOBILITY,
        "count ~ origin + destination + Symm(origin, destination)",
    ),
    "gnm_unidiff_yaish": (
        ("yaish", "educ", "orig", "dest"),
        "count ~ educ*orig + educ*dest + Mult(Exp(educ), orig:dest)",
    ),
    "gnm_unidiff_erikson": (
        ("erikson", "origin", "destination", "country"),
        "count ~ country*origin + country*destination + Mult(Exp(country), origin:destination)",
    ),
    "gnm_unidiff_cautres": (
        ("cautres", "vote", "class", "religion", "election"),
        "count ~ election*vote + election*class*religion"
        " + Mult(Exp(election), religion:vote) + Mult(Exp(election), class:vote)",
    ),
    "gnm_dref_voting": (
        ("voting", "origin", "destination"),
        "I(percentage/100) ~ -1 + Dref(origin, destination)",
    ),
    "gnm_ammi1_wheat": (
        ("wheat", "year"),
        "I(yield/1000) ~ year + treatment + Mult(year, treatment)",
    ),
    "gnm_ammi2_wheat": (
        ("wheat", "year"),
        "I(yield/1000) ~ year + treatment + instances(Mult(year, treatment), 2)",
    ),
    "gnm_ammi1_barleyHeights": (
        ("barleyHeights", "year", "genotype"),
        "height ~ year + genotype + Mult(year, genotype)",
    ),
    "gnm_stereotype_backPain": (("backPain",), "count ~ pain + Mult(pain, x1 + x2 + x3)"),
    "gnm_wedderburn_barley": (("barley", "site", "variety"), "y ~ site + variety"),
    "gnm_biplot_barley": (
        ("barley", "site", "variety"),
        "y ~ -1 + instances(Mult(site, variety), 2)",
    ),
}


def fit_case(case, family):
    source, formula = CASES[case]
    table, options = classic(*source), {}
    if source[0] == "wheat":
        treatment = table.tillage + table.summerCrop + table.manure + table.N
        table["treatment"] = pd.Categorical(treatment, treatment.unique())
    if source[0] == "yaish":
        table = table[table.dest != 7]
    if source[0] == "voting":
        options["weights"] = "total"
    if source[0] == "backPain":
        table, options["eliminate"] = ll.expand_categorical(ll.datasets.back_pain(), "pain"), "id"
    return table, ll.gnm(formula, table, family=family, **options)
