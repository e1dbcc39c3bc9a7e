# Write r_formula_extensions.json: glm fits without an intercept, with reference levels, text comparisons and rms::rcs.
# Run from the repository's root, after write_r_formulas.R: Rscript tests/design/write_r_formula_extensions.R
suppressMessages(library(rms))
fixture <- jsonlite::fromJSON("tests/design/r_formulas.json")
table <- as.data.frame(fixture$table)
C <- function(x, reference) relevel(factor(x), as.character(reference))
describe_fit <- function(text) {
  formula <- as.formula(paste("y ~", text))
  fit <- glm(formula, binomial, table)
  for (iteration in 1:2) fit <- do.call(glm, list(formula, binomial, table, etastart = predict(fit)))
  list(
    text = text, estimate = I(unname(na.omit(coef(fit)))), sd = I(unname(coef(summary(fit))[, 2])),
    probabilities = unname(fitted(fit)[1:5]), aic = AIC(fit), null_deviance = fit$null.deviance
  )
}
# A knot at the value of a few rows is moved for privacy. Without ties, these knots lie between values.
table$u <- exp(table$z) + seq_len(nrow(table)) * 1.1e-6
texts <- c(
  "0 + x", "w - 1", "-1 + x + w", "0 + x * w", "0 + a", "0 + a + w", "w + a + b - 1", "0 + a * w", "0 + a * b",
  "0 + a:b + w", "0 + w:a", "0 + w + w:a", "0 + a / w", "0 + a / nested", "0 + a + b:c", "0 + I(x > 0) * w",
  "0 + flag * w", "0 + w + offset(z)", "0 + a + offset(w)", "0 + poly(w, 2)", "0 + x + 1", "0 + factor(k) + log(w)",
  "C(a, reference='q')", "C(a, reference='r') * w", "C(k, reference=5) + x", "0 + b + C(a, reference='q')",
  "I(a == 'q')", "I('q' != a) * w", "I(a == 'p'):w", "I((a == 'q') * (b == 'v')) + x", "0 + I(a == 'r')",
  "rcs(u, 4)", "rcs(u, 4) * b", "rcs(log(u), 4) + rcs(u, 4):x", "rcs(w, c(1, 1.5, 2, 2.5)) + a", "0 + a + rcs(u, 6)"
)

set.seed(2)
columns <- list(
  continuous = rlnorm(150), few_rows = rnorm(60), counts = rpois(200, 9), tied_min = pmax(rnorm(160), -0.5),
  tied_ends = pmin(pmax(rnorm(170), -1), 1), few_values = rep(1:6, 10), tied_middle = c(rep(0, 90), rnorm(40))
)
columns <- lapply(columns, round, 4)
find_knots <- function(x) lapply(3:7, function(nk) suppressWarnings(Hmisc::rcspline.eval(x, nk = nk, knots.only = TRUE)))
basis <- Hmisc::rcspline.eval(seq(-3, 9, 1.5), knots = c(-1, 0.5, 2, 3, 7))
result <- list(fits = lapply(texts, describe_fit), columns = columns, knots = lapply(columns, find_knots), basis = basis)
json <- jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(10))
writeLines(gsub('{"text"', '\n{"text"', json, fixed = TRUE), "tests/design/r_formula_extensions.json")
