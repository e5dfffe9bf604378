# Rscript mixed.R > mixed.json. Laplace fits by maximum likelihood, to simulated data.
suppressMessages({library(lme4); library(glmmTMB)})
set.seed(1)
n <- 600
d <- data.frame(a = sample(30, n, TRUE), b = sample(12, n, TRUE), t = sample(10, n, TRUE),
                x = round(rnorm(n), 2), s = sample(c("p", "q"), n, TRUE))
pairs <- matrix(rnorm(60), 30) %*% chol(matrix(c(1, 0.4, 0.4, 0.6), 2))
form <- t(replicate(12, arima.sim(list(ar = 0.7), 10, sd = 0.5)))
crossed <- rnorm(30)[d$a] + rnorm(12, sd = 0.6)[d$b]
d$won <- rbinom(n, 1, plogis(0.4 + 0.7 * d$x + crossed))
d$count <- rpois(n, exp(0.3 * d$x + pairs[cbind(d$a, 1 + (d$s == "q"))]))
d$goals <- rpois(n, exp(0.5 + 0.3 * d$x + form[cbind(d$b, d$t)]))
d$y <- round(d$x * (1 + pairs[d$a, 2]) + pairs[d$a, 1] + rnorm(n), 3)
d$when <- numFactor(d$t)

array <- function(x) paste0("[", paste(if (is.character(x)) dQuote(x, FALSE) else signif(x, 10), collapse = ", "), "]")
object <- function(x) paste0("{", paste0('"', names(x), '": ', x, collapse = ",\n"), "}")
result <- function(fit, random, fixed = fixef(fit)$cond, se = sqrt(diag(vcov(fit)$cond)))
  object(sapply(list(fixed = fixed, se = se, random = random, llf = c(logLik(fit)), aic = AIC(fit)), array))
own <- function(fit) {
  v <- VarCorr(fit)$cond[[1]]
  c(attr(v, "stddev"), attr(v, "correlation")[2, 1])
}
tight <- glmmTMBControl(optCtrl = list(rel.tol = 1e-13, x.tol = 1e-12, iter.max = 1000, eval.max = 1000))
tmb <- function(formula, family) suppressWarnings(glmmTMB(formula, d, family, control = tight))
logit <- tmb(won ~ x + (1 | a) + (1 | b), binomial)
probit <- glmer(won ~ x + (1 | a) + (1 | b), d, binomial("probit"),
                glmerControl("bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-10)))
correlated <- tmb(count ~ x + (0 + s | a), poisson)
reverting <- tmb(goals ~ x + ou(when + 0 | b), poisson)
slopes <- tmb(y ~ x + (1 + x | a), gaussian)
restricted <- lmer(y ~ x + (1 + x | a), d, control = lmerControl("bobyqa"))
v <- VarCorr(restricted)$a
cat(object(c(
  data = object(sapply(d[names(d) != "when"], array)),
  crossed = result(logit, sqrt(unlist(VarCorr(logit)$cond))),
  probit = result(probit, sqrt(unlist(VarCorr(probit))), fixef(probit), sqrt(diag(as.matrix(vcov(probit))))),
  correlated = result(correlated, own(correlated)),
  reverting = result(reverting, c(own(reverting)[1], -log(2) / log(tail(own(reverting), 1)))),
  slopes = result(slopes, own(slopes)),
  restricted = result(restricted, c(attr(v, "stddev"), attr(v, "correlation")[2, 1], sigma(restricted)),
                      fixef(restricted), sqrt(diag(as.matrix(vcov(restricted)))))
)), "\n")
