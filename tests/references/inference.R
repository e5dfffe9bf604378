# Rewrites inference.json with R's glm, gnm, qvcalc and nnet: Rscript inference.R, in this folder.
suppressMessages({library(gnm); library(qvcalc); library(nnet); library(jsonlite)})
read <- function(name, factors) {
  d <- read.csv(file.path("../../loglin/datasets/tables", paste0(name, ".csv")))
  d[factors] <- lapply(d[factors], function(x) factor(x, unique(x)))
  d
}
tight <- glm.control(1e-14, 100)
voting <- read("voting", c("origin", "destination"))
voting$y <- round(voting$percentage * voting$total / 100) / voting$total
f <- y ~ origin + destination
plain <- glm(f, binomial, voting, weights = total, control = tight)
quasi <- glm(f, quasibinomial, voting, weights = total, control = tight)
last <- function(table) unname(as.list(table[-1, (ncol(table) - 1):ncol(table)]))
qv <- qvcalc(plain, "origin")
prediction <- predict(quasi, voting[1:4, ], type = "response", se.fit = TRUE)

pain <- read("backPain", character())
pain$pain <- factor(pain$pain, c("worse", "same", "slight.improvement", "moderate.improvement",
                                 "marked.improvement", "complete.relief"))
logit <- multinom(pain ~ x2, pain, trace = FALSE, reltol = 1e-16, maxit = 1000)

set.seed(1)
mobility <- read("occupationalStatus", c("origin", "destination"))
levels <- outer(1:8, 1:8, function(i, j) pmin(abs(i - j), 3))
voting$up <- as.numeric(as.numeric(voting$origin) != 1 & voting$destination == 1)
voting$down <- as.numeric(voting$origin == 1 & as.numeric(voting$destination) != 1)
decay <- data.frame(x = 1:40)
decay$y <- round(exp(1 - 0.4 * decay$x) + exp(-0.04 * decay$x) + 0.01 * sin(7 * decay$x), 5)
yaish <- read("yaish", c("educ", "orig", "dest"))
yaish <- droplevels(yaish[yaish$dest != 7, ])
yaish$score <- as.numeric(yaish$educ)
best <- function(formula, ...) {
  call <- match.call(); call[[1]] <- quote(gnm); call$verbose <- FALSE; call$tolerance <- 1e-9
  fits <- lapply(1:5, function(k) suppressWarnings(eval(call)))
  fits <- Filter(function(fit) isTRUE(fit$converged), fits)
  fit <- fits[[which.min(sapply(fits, deviance))]]
  c(deviance(fit), df.residual(fit))
}

# One step at a time, since no stopping rule based on this family's deviance is tight enough.
barley <- read("barley", c("site", "variety"))
blotch <- glm(y ~ site + variety, wedderburn, barley)
for (step in 1:100) blotch <- glm(y ~ site + variety, wedderburn, barley, start = coef(blotch))
pearson <- sum(residuals(blotch, "pearson")^2)
varieties <- coef(summary(blotch))[paste0("variety", levels(barley$variety)[-1]), ]

write_json(list(
  wedderburn = list(
    fitted = unname(fitted(blotch)), pearson_chisq = pearson, dispersion = pearson / 72,
    variety_minus_first = apply(varieties, 1, function(r) list(estimate = r[[1]], se = r[[2]]))),
  lr = last(anova(plain, test = "LRT")[, c(2, 5)]),
  score = last(anova(plain, test = "Rao")),
  f = last(anova(quasi, test = "F")),
  drop = last(drop1(plain, test = "LRT")),
  residuals = sapply(c("deviance", "pearson", "response", "working"), simplify = FALSE,
                     function(kind) unname(residuals(quasi, kind))),
  standardised = unname(rstandard(quasi)),
  prediction = unname(cbind(prediction$fit, prediction$se.fit)),
  quasi_var = qv$qvframe$quasiVar, simple_errors = range(qv$relerrs), worst_errors = worstErrors(qv),
  multinomial_loglik = as.numeric(logLik(logit)),
  multinomial = unname(predict(logit, data.frame(x2 = 1:3), "probs")),
  topo = best(count ~ origin + destination + Topo(origin, destination, spec = levels),
              family = poisson, data = mobility),
  dref = best(y ~ -1 + Dref(origin, destination, delta = ~ 1 + down + up), family = binomial,
              weights = total, data = voting),
  exponentials = best(y ~ -1 + instances(Exp(1 + x), 2), data = decay, start = c(1, -.4, 0, -.04)),
  inverse = best(y ~ -1 + Inv(1 + x), data = decay, start = c(0.2, 0.2)),
  linear_unidiff = best(count ~ educ * orig + educ * dest + Mult(Const(1) + score, orig:dest),
                        family = poisson, data = yaish)
), "inference.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
