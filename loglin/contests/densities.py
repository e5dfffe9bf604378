"""From the equation for some counts, or for a number, to the log density of a match."""

from dataclasses import dataclass

from loglin.contests.chances import Own, attributes, stacked
from loglin.contests.grid import Covariance, Grid, LogMass
from loglin.contests.measures import Counts, Measure, Number, columns_of
from loglin.contests.outcomes import Outcomes
from loglin.data.table import listing
from loglin.engine.families import FAMILIES
from loglin.errors import ModelError
from loglin.formula.arithmetic import written
from loglin.formula.calculus import derivative, log_of, log_of_complement, opaque
from loglin.formula.curves import linear_parts
from loglin.formula.equations import Equations, Scope, Unknown
from loglin.formula.expressions import ZERO, Expr, apply, nodes_of, substitute, symbol
from loglin.formula.nonlinear import placeholders
from loglin.formula.statements import Statement
from loglin.formula.written import link_of

INVERSE_LINKS = {
    **{"identity": "x", "log": "exp(x)", "sqrt": "x * x", "inverse": "1 / x"},
    **{"inverse_squared": "1 / sqrt(x)", "logit": "expit(x)", "probit": "Phi(x)"},
    **{"cloglog": "-expm1(-exp(x))", "cauchit": "arctan2(1, -x) / pi"},
}
# With mean m and log dispersion d: the log density of y, and the information in m and in d.
DISTRIBUTIONS = {
    "gaussian": ("-(log(2 * pi) + d + (y - m)^2 * exp(-d)) / 2", "exp(-d)", "1 / 2"),
    "gamma": (
        "exp(-d) * (log(y / m) - d - y / m) - log(y) - lgamma(exp(-d))",
        "exp(-d) / m^2",
        "exp(-2 * d) * trigamma(exp(-d)) - exp(-d)",
    ),
    "inverse_gaussian": (
        "-(log(2 * pi * y^3) + d + (y - m)^2 / (y * m^2) * exp(-d)) / 2",
        "exp(-d) / m^3",
        "1 / 2",
    ),
    "poisson": ("xlogy(y, m) - m - lgamma(y + 1) + log(m >= 0)", "1 / m"),
    "binomial": ("where(y, log(m), log(1 - m)) + log(0 <= m <= 1)", "1 / (m * (1 - m))"),
}


@dataclass(frozen=True)
class Largest:
    """A symbol's key for the largest size of some counts in the data."""

    counts: Counts


@dataclass(frozen=True, eq=False)
class Density:
    """A likelihood in a few `inner` quantities, such as two log rates, or a mean and a dispersion.

    Attributes:
        log: The log density of what was observed.
        scores: Its derivatives in the inner quantities.
        information: Their covariance, as its rows one after another; only its upper half counts.
        args: For counts, what their `grid` is a function of.
    """

    measure: Measure
    line: Statement
    log: Expr
    inner: tuple[Expr, ...]
    scores: tuple[Expr, ...]
    information: Expr
    grid: Grid | None = None
    args: tuple[Expr, ...] = ()

    @property
    def bounds(self) -> Expr:
        """The logs of whatever must stay positive, whichever value is observed."""
        if not isinstance(self.measure, Number):
            return self.log
        family, mean = self.measure.distribution.name, self.inner[0]
        both = log_of(mean) + (log_of_complement(mean) if family == "binomial" else ZERO)
        return ZERO if family == "gaussian" else both

    @property
    def results(self) -> Expr:
        """For counts, the log chance of each outcome of their result."""
        assert self.grid
        return LogMass(self.grid).of(*self.args)


def of_counts(counts: Counts, line: Statement, equations: Equations) -> Density:
    if line.word or line.scale not in ("P", "weight"):
        names = ", ".join(counts.counts)
        line.refuse(f"write one line P({counts.name}) = ..., in terms of {names}.")
    own = {name: symbol(Own(counts.name, name)) for name in counts.counts}
    observed = frozenset([counts.name, counts.result.name, *columns_of(counts)])
    value = equations.of(line, Scope(own, None, observed))
    unknowns = frozenset(key for key in value.leaves if isinstance(key, Unknown))
    for name in (name for name, each in own.items() if each.value not in value.leaves):
        hidden = (
            f", since line {equations.declared[name].line} hides it"
            if name in equations.declared
            else ""
        )
        line.refuse(f"the count {name} is not used{hidden}, so the chances have no finite sum.")
    if not unknowns:
        line.refuse("there is no parameter. Declare one, as in log(rate) ~ 1.")
    size, parts = linear_parts(
        log_of(value, True), unknowns, frozenset(x.value for x in own.values())
    )
    data = [n for n in nodes_of(size) if n.op == "symbol" and n not in (*parts, *own.values())]
    slots = dict(zip([*parts, *data], placeholders(len(parts) + len(data)), strict=True))
    slots |= {each: symbol(name) for name, each in own.items()}
    grid = Grid(counts, substitute(size, slots), len(parts), line.scale == "P")
    args, log = (*parts.values(), *data, symbol(Largest(counts))), log_of(value)
    scores = [substitute(derivative(size, part), parts) for part in parts]
    if not grid.is_exact:
        log -= LogMass(grid, True).of(*args)
        scores = [own - LogMass(grid, True, at).of(*args) for at, own in enumerate(scores)]
    information = opaque(Covariance(grid), *args)
    return Density(counts, line, log, args[: len(parts)], tuple(scores), information, grid, args)


def of_number(
    measure: Number,
    line: Statement,
    formula: Expr | None,
    given: Outcomes | None,
    equations: Equations,
) -> Density:
    """`formula` stands for the right side of a line with a ~."""
    family = measure.distribution
    if family is not FAMILIES.get(family.name) or family.name not in DISTRIBUTIONS:
        raise ModelError(
            f"Beside other blocks, {measure.name} needs a full distribution: "
            f"{listing(DISTRIBUTIONS)}."
        )
    if formula is not None:
        mean = written(INVERSE_LINKS[family.link.name], x=formula)
    elif line.scale and not line.is_mean:
        line.refuse(
            f"write {measure.name} = ... for its mean, or log(mean({measure.name})) = ... To "
            "transform the data, do so in Number(name, value)."
        )
    else:
        own = {name: symbol(Own(given.name, name)) for name in attributes(given)} if given else {}
        right = equations.of(
            line, Scope(own, None, frozenset([measure.name, *columns_of(measure)]))
        )
        link = link_of(line)
        mean = written(INVERSE_LINKS[link.name if link else "identity"], x=right)
    text, *informations = DISTRIBUTIONS[family.name]
    inner = [mean]
    if family.dispersion is None:
        name = f"dispersion[{measure.name}]"
        inner.append(apply("log", equations.own_parameter(name, None, line, "log")))
    slots, y = placeholders(len(inner)), symbol(Own(measure.name, measure.name))
    names, real = (dict(zip("md", own, strict=False)) for own in (slots, inner))
    back = dict(zip(slots, inner, strict=True))
    scores = tuple(substitute(derivative(written(text, y=y, **names), own), back) for own in slots)
    first, *second = (written(own, **real) for own in informations)
    information = stacked([first, ZERO, ZERO, *second] if second else [first])
    return Density(measure, line, written(text, y=y, **real), tuple(inner), scores, information)
