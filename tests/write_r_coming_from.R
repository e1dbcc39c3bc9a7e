# Write r_coming_from.json: R's results for the rows of docs/coming-from.md that no other fixture covers.
# Run from the repository's root: Rscript tests/write_r_coming_from.R
suppressMessages({library(rms); library(marginaleffects)})
options(marginaleffects_safe = FALSE)
control <- glm.control(epsilon = 1e-14, maxit = 100)
train <- MASS::Pima.tr
test <- MASS::Pima.te
births <- transform(MASS::birthwt, race = factor(c("white", "black", "other")[race]), visits = pmin(ftv, 2))
distribution <- datadist(births)
options(datadist = "distribution")

probability <- predict(glm(type ~ ., binomial, train, control = control), test, type = "response")
calibration <- val.prob(probability, test$type == "Yes", pl = FALSE)[c("C (ROC)", "Brier", "Intercept", "Slope")]

fit <- lrm(low ~ age + lwt * smoke + race, births, eps = 1e-12)
limits <- c("Effect", "Lower 0.95", "Upper 0.95")
rms <- list(
  calibration = as.list(calibration),
  odds_ratios = unname(summary(fit)[c(2, 4), limits]),
  anova = as.list(anova(fit)[, "Chi-Square"]),
  contrast = unlist(contrast(fit, list(smoke = 1, lwt = 150), list(smoke = 0, lwt = 150))[c("Contrast", "SE")], use.names = FALSE),
  equation = Function(fit, digits = 12)(age = 30, lwt = 150, smoke = 1, race = "other"),
  lrm = unname(coef(lrm(visits ~ age + lwt, births, eps = 1e-12))),
  orm = unname(coef(orm(visits ~ age + lwt, births, eps = 1e-12))),
  polr = with(MASS::polr(factor(visits) ~ age + lwt, births, control = list(reltol = 1e-14)), unname(c(zeta, coefficients)))
)

glm_fit <- glm(low ~ age + lwt * smoke + race, binomial, births, control = control)
compare <- function(variables, ...) {
  result <- avg_comparisons(glm_fit, variables = variables, numderiv = list("fdcenter", eps = 1e-6), ...)
  unname(as.matrix(as.data.frame(result)[c("estimate", "conf.low", "conf.high")]))
}
comparisons <- list(
  iqr = compare(list(lwt = "iqr")), values = compare(list(lwt = c(100, 150))), factor = compare("race"),
  by = compare(list(lwt = "iqr"), by = "smoke"), ratio = exp(compare("smoke", comparison = "lnratioavg")),
  odds_ratio = exp(compare("smoke", comparison = "lnoravg"))
)

output <- list(rms = rms, comparisons = comparisons, covariance = unname(vcov(glm(low ~ age + lwt, binomial, births, control = control))))
jsonlite::write_json(output, "tests/r_coming_from.json", auto_unbox = TRUE, digits = I(10))
