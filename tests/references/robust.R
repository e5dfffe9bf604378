# Rewrites robust.json with sandwich and clubSandwich: Rscript robust.R, here.
suppressMessages({ library(sandwich); library(clubSandwich); library(jsonlite) })
set.seed(1)
d <- data.frame(g = rep(1:9, c(30, 14, 8, 6, 5, 5, 4, 4, 4)), h = sample(7, 80, TRUE),
                x = round(rnorm(80), 2), z = round(rexp(80), 2), w = sample(3, 80, TRUE))
eta <- 0.3 * d$x + rnorm(9, 0, 0.4)[d$g] + rnorm(7, 0, 0.4)[d$h]
d$gaussian <- round(eta + rnorm(80), 2)
d$poisson <- rpois(80, exp(1 + eta))
d$binomial <- rbinom(80, d$w, plogis(eta)) / d$w
d$gamma <- round(rgamma(80, 3, 3 / exp(eta)), 3)
se <- function(covariance) unname(sqrt(diag(as.matrix(covariance))))
families <- list(gaussian = gaussian(), poisson = poisson(), binomial = binomial("probit"),
                 gamma = Gamma("log"))

fits <- sapply(names(families), simplify = FALSE, function(name) {
  formula <- reformulate(c("x", "z"), name)
  fit <- glm(formula, families[[name]], d, weights = w, control = glm.control(1e-15, 200))
  # glm() keeps the working weights of its last step but one, so step until they stand still.
  for (again in 1:20) fit <- glm(formula, families[[name]], d, weights = w, start = coef(fit))
  # The last scoring step as least squares on rows of variance 1.
  root <- sqrt(weights(fit, "working"))
  X <- model.matrix(fit) * root
  y <- (fit$linear.predictors + residuals(fit, "working")) * root
  step <- lm(y ~ 0 + X)
  cr2 <- function(cluster) {
    test <- coef_test(step, vcov = "CR2", cluster = cluster)
    cbind(test$SE, test$df_Satt)
  }
  plain <- function(cluster) se(vcovCL(fit, cluster, type = "HC0", cadjust = TRUE, multi0 = FALSE))
  list(hc1 = se(vcovHC(fit, "HC1")), hc2 = se(vcovHC(fit, "HC2")), rows = cr2(1:80),
       g = cr2(d$g), h = cr2(d$h), both = cr2(paste(d$g, d$h)),
       plain = list(plain(~g), plain(~h), plain(~ g + h)))
})
within <- coef_test(lm(gaussian ~ x + z + factor(g) + factor(h), d), vcov = "CR2", cluster = d$g)
means <- data.frame(g = rep(1:8, each = 3), level = letters[1:3], y = round(rnorm(24), 2))
joint <- Wald_test(lm(y ~ level, means), constrain_zero(2:3), vcov = "CR2", cluster = means$g)

write_json(list(
  data = d, fits = fits, within = cbind(within$SE, within$df_Satt)[2:3, ], means = means,
  joint = c(joint$Fstat, joint$df_num, joint$df_denom, joint$p_val)
), "robust.json", digits = NA, dataframe = "columns")
