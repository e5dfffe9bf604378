# Rewrites referee.json with sandwich, brglm2, BradleyTerry2 and lme4: Rscript referee.R, here.
suppressMessages({
  library(sandwich); library(brglm2); library(BradleyTerry2); library(lme4); library(jsonlite)
})
read <- function(name) read.csv(file.path("../../loglin/datasets/tables", paste0(name, ".csv")))
with_se <- function(estimate, covariance) unname(cbind(estimate, sqrt(diag(covariance))))

# Davidson's model with an order effect, as a Poisson model with a parameter for each answer.
answers <- na.omit(read("CEMS_preferences"))
schools <- sort(unique(c(answers$school1, answers$school2)))
cells <- function(d) {
  long <- d[rep(seq_len(nrow(d)), each = 3), ]
  first <- rep(c(1, 0.5, 0), nrow(d))
  X <- sapply(schools[-1], function(s) first * (long$school1 == s) + (1 - first) * (long$school2 == s))
  list(X = cbind(X, advantage = first - 0.5, draw = first == 0.5), id = gl(nrow(d), 3),
       count = as.vector(t(d[c("win1", "tied", "win2")])), student = long$student)
}
own <- function(fit) grep("^X", names(coef(fit)))
some <- cells(answers[answers$student <= 25, ])
plain <- glm(count ~ -1 + X + id, poisson, some, control = glm.control(1e-13, 50))
k <- own(plain)
few <- cells(answers[answers$student <= 2, ])
# Called directly, since glm() would not pass on the totals that make it multinomial.
design <- model.matrix(~ -1 + X + id, few)
reduced <- brglmFit(design, few$count, family = poisson(), fixed_totals = as.integer(few$id),
                    control = list(type = "AS_mean", epsilon = 1e-12, maxit = 2000))
means <- reduced$fitted.values / ave(reduced$fitted.values, few$id, FUN = sum)

separated <- data.frame(x = 1:8, y = c(0, 0, 0, 0, 1, 1, 1, 1))
links <- sapply(c("logit", "probit", "cloglog"), simplify = FALSE, function(link) {
  fit <- glm(y ~ x, binomial(link), separated, method = "brglmFit", type = "AS_mean",
             epsilon = 1e-12, maxit = 2000, slowit = 0.5)
  with_se(coef(fit), vcov(fit))
})

# Ice hockey: strength is linear in a team's number of games, with a random effect of its own.
games <- read("icehockey"); games <- games[games$result != 0.5, ]
teams <- sort(unique(c(games$visitor, games$opponent)))
busy <- data.frame(games = as.vector(table(factor(c(games$visitor, games$opponent), teams))), row.names = teams)
contests <- data.frame(won = games$result, a = factor(games$visitor, teams), b = factor(games$opponent, teams))
random <- BTm(won, a, b, ~ games[..] + (1 | ..), data = list(contests = contests, busy = busy))

leaves <- read("barley")
mixed <- lmer(y ~ variety + (1 | site), leaves, control = lmerControl(optimizer = "bobyqa"))

write_json(list(
  clustered = with_se(coef(plain)[k], vcovCL(plain, some$student, type = "HC0")[k, k]),
  robust = with_se(coef(plain)[k], vcovCL(plain, some$id, type = "HC0", cadjust = FALSE)[k, k]),
  bias_reduced = with_se(reduced$coefficients[k], solve(crossprod(design * sqrt(means)))[k, k]),
  separated = links,
  random = list(trait = unname(summary(random)$fixef[1, 1:2]), sd = random$sigma),
  mixed = list(fixed = with_se(fixef(mixed), as.matrix(vcov(mixed))),
               sd = as.data.frame(VarCorr(mixed))$sdcor, sites = ranef(mixed)$site[, 1])
), "referee.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
