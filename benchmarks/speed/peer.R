# One timed fit in R: Rscript peer.R TASK DATA.csv. Prints seconds, then the values to compare.
suppressMessages(library(gnm))
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[2])

rugby <- function() {
  teams <- sort(unique(c(d$home, d$away)), method = "radix")
  h <- c(4, 4, 2, 1, 0, 1, 1, 0, 0); a <- c(0, 1, 2, 4, 4, 1, 0, 1, 0)
  lead <- d$home_score - d$away_score
  result <- 1 + (lead <= 7) + (lead <= 0) + (lead < 0) + (lead < -7)
  bonus <- 6 + 2 * (d$home_tries < 4) + (d$away_tries < 4)
  match <- rep(seq_len(nrow(d)), each = 9); cell <- rep(1:9, nrow(d))
  X <- matrix(0, length(cell), length(teams))
  X[cbind(seq_along(cell), match(d$home, teams)[match])] <- h[cell]
  X[cbind(seq_along(cell), match(d$away, teams)[match])] <- a[cell]
  X <- cbind(X[, -1], (h - a)[cell] / 2, cell %in% c(2, 4), cell == 3, cell == 6, cell == 9)
  count <- as.numeric(cell == result[match] | cell == bonus[match])
  stratum <- factor(2 * match + (cell > 5))
  fit <- gnm(count ~ -1 + X, eliminate = stratum, family = poisson, verbose = FALSE)
  c(0, coef(fit)[seq_along(teams[-1])])
}

poisson_strata <- function() {
  d$stratum <- factor(d$stratum)
  f <- reformulate(paste0("x", 0:9), "y")
  coef(gnm(f, eliminate = stratum, family = poisson, data = d, verbose = FALSE))
}

association <- function(rank) {
  set.seed(1)
  d$row <- factor(d$row); d$column <- factor(d$column)
  f <- as.formula(sprintf("count ~ row + column + instances(Mult(row, column), %d)", rank))
  deviance(gnm(f, family = poisson, data = d, verbose = FALSE))
}

crossed <- function() {
  fit <- glmmTMB::glmmTMB(y ~ x + (1 | g) + (1 | h), d, family = binomial)
  c(glmmTMB::fixef(fit)$cond, exp(fit$fit$par[3:4]), sqrt(vcov(fit)$cond[2, 2]))
}

task <- switch(arguments[1], rugby = rugby, crossed = crossed, poisson = poisson_strata,
               rc1 = function() association(1), rc2 = function() association(2))
times <- c()
while (sum(times) < 2) {
  start <- Sys.time()
  values <- task()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
peak <- grep("VmHWM", readLines("/proc/self/status"), value = TRUE)
cat(sprintf("%.15g", c(min(times), as.numeric(gsub("\\D", "", peak)) / 1024, values)))
