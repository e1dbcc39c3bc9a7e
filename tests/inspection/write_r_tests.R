# Write r_tests.json: joint tests, hypotheses and subgroup contrasts by car, marginaleffects and survey.
# Run from the repository's root: Rscript tests/inspection/write_r_tests.R
suppressMessages({library(car); library(marginaleffects); library(survey)})
options(marginaleffects_safe = FALSE)
control <- glm.control(epsilon = 1e-14, maxit = 100)
tabulate <- function(table, columns) {
  table <- setNames(as.data.frame(table)[, columns], names(columns))
  table[rownames(table) != "(Intercept)" & rownames(table) != "Residuals", ]
}
wald_columns <- c(chi_square = "Chisq", df = "Df", p = "Pr(>Chisq)")
run_anova <- function(fit, type) tabulate(Anova(fit, type = type, test.statistic = "Wald"), wald_columns)

births <- transform(MASS::birthwt, race = factor(c("white", "black", "other")[race]))
formulas <- c(
  "low ~ age + race * smoke", "low ~ race * smoke * lwt", "low ~ poly(lwt, 2) * smoke + I(age > 25) + factor(ht)",
  "low ~ race / age + log(lwt)", "low ~ smoke + race:lwt + age:smoke", "low ~ age + I(age**2) + race * I(lwt > 120)"
)
anova <- lapply(setNames(nm = formulas), function(formula) {
  fit <- glm(as.formula(formula), binomial, births, control = control)
  list(`2` = run_anova(fit, 2), `3` = run_anova(fit, 3))
})
least_squares <- tabulate(Anova(lm(low ~ age + race, births)), c(f = "F value", df = "Df", p = "Pr(>F)"))

# The optimisers of polr and multinom stop early, so these fits are refined by Newton steps on the exact likelihood.
test_with_exact_information <- function(start, log_likelihood, indices) {
  for (step in 1:3) {
    covariance <- solve(-numDeriv::hessian(log_likelihood, start, method = "complex"))
    start <- start + drop(covariance %*% numDeriv::grad(log_likelihood, start, method = "complex"))
  }
  do.call(rbind, lapply(indices, function(index) {
    result <- linearHypothesis(NULL, diag(length(start))[index, , drop = FALSE], coef. = start, vcov. = covariance, error.df = Inf)
    tabulate(result, wald_columns)[2, ]
  }))
}
housing <- MASS::housing
fit <- MASS::polr(Sat ~ Infl + Type * Cont, housing, Freq)
X <- model.matrix(~ Infl + Type * Cont, housing)
term_indices <- split(seq_len(ncol(X) - 1), attr(X, "assign")[-1])
indices <- setNames(term_indices, labels(terms(fit)))[c("Infl", "Type:Cont")]
ordinal <- test_with_exact_information(c(coef(fit), fit$zeta), function(theta) {
  below <- cbind(0, 1 / (1 + exp(outer(drop(X[, -1] %*% head(theta, -2)), tail(theta, 2), "-"))), 1)
  sum(housing$Freq * log((below[, -1] - below[, -4])[cbind(seq_len(nrow(X)), housing$Sat)]))
}, indices)
fit <- nnet::multinom(Sat ~ Infl + Type * Cont, housing, Freq, trace = FALSE)
softmax <- test_with_exact_information(c(t(coef(fit))), function(theta) {
  odds <- cbind(1, exp(X %*% matrix(theta, ncol(X))))
  sum(housing$Freq * log(odds[cbind(seq_len(nrow(X)), housing$Sat)] / rowSums(odds)))
}, lapply(indices, function(index) c(index + 1, index + 1 + ncol(X))))

fit <- glm(lfp ~ k5 + k618 + age + wc * hc, binomial, carData::Mroz, control = control)
coefficients <- setNames(coef(fit), c("intercept", "k5", "k618", "age", "wc", "hc", "both"))
expressions <- c("k5 - k618", "exp(wc + both)", "k5 / age", "1 / (1 + exp(-intercept - 40 * age))", "sqrt(wc) * log(-k5)^2")
delta <- lapply(expressions, function(text) unlist(deltaMethod(coefficients, text, unname(vcov(fit)))[1, ]))
linear <- linearHypothesis(fit, "k618 = 2 * age")[2, "Pr(>Chisq)"]

contrast <- function(comparison) {
  result <- avg_comparisons(
    fit, variables = "wc", by = "hc", comparison = comparison, hypothesis = "b2 - b1 = 0",
    numderiv = list("fdcenter", eps = 1e-6)
  )
  as.list(as.data.frame(result)[c("estimate", "conf.low", "conf.high", "p.value")])
}
contrasts <- list(difference = contrast("difference"), ratio = contrast("lnratioavg"), `odds ratio` = contrast("lnoravg"))

data(nhanes); data(yrbs); data(api)
run_term_tests <- function(formula, design) {
  fit <- svyglm(formula, design, family = quasibinomial, control = control)
  by_term <- lapply(setNames(nm = labels(terms(fit))), function(term) {
    with(regTermTest(fit, term), data.frame(f = c(Ftest), df = df, denominator_df = ddf, p = c(p)))
  })
  list(`2` = tabulate(Anova(fit), wald_columns[1:2]), `3` = do.call(rbind, by_term))
}
surveys <- list(
  nhanes = run_term_tests(
    HI_CHOL ~ factor(race) + factor(agecat) * factor(RIAGENDR),
    svydesign(~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR, nest = TRUE, data = nhanes)
  ),
  CES11 = run_term_tests(
    abortion ~ importance * gender + education,
    svydesign(~1, strata = ~province, weights = ~weight, fpc = ~population, data = carData::CES11)
  ),
  yrbs = run_term_tests(
    I(qn8 == 2) ~ I(psu > 250000) * I(stratum > 200),
    svydesign(~psu, strata = ~stratum, weights = ~weight, nest = TRUE, data = yrbs)
  ),
  apistrat = run_term_tests(
    sch.wide ~ stype * meals + ell, svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = apistrat)
  ),
  apiclus1 = run_term_tests(
    sch.wide ~ stype + meals * ell, svydesign(~dnum, weights = ~pw, fpc = ~fpc, data = apiclus1)
  )
)
fixture <- mget(c("anova", "least_squares", "ordinal", "softmax", "delta", "linear", "contrasts", "surveys"))
writeLines(jsonlite::toJSON(fixture, dataframe = "columns", auto_unbox = TRUE, digits = I(11)), "tests/inspection/r_tests.json")
