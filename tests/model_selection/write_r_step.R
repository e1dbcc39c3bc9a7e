# Write r_step.json: the paths and estimates of R's step for formulas.
# Run from the repository's root: Rscript tests/model_selection/write_r_step.R
births <- transform(MASS::birthwt, race = factor(c("white", "black", "other")[race]))
control <- glm.control(epsilon = 1e-14, maxit = 100)
run_step <- function(formula, direction, start = formula) {
  fit <- glm(as.formula(start), binomial, births, control = control)
  result <- step(fit, list(upper = as.formula(formula)), direction = direction, trace = 0)
  list(
    formula = formula, direction = direction, steps = I(as.character(result$anova$Step)[-1]), aic = result$anova$AIC,
    probabilities = unname(fitted(result)[1:20])
  )
}
results <- list(
  run_step("low ~ (age + log(lwt) + smoke + ht + ui)^2 - ht:ui + race", "backward"),
  run_step("low ~ race * smoke + poly(age, 2) + ui * ftv + I(ptl > 0) + offset(-lwt / 100)", "both"),
  run_step("low ~ age * ftv + smoke * ui + lwt + race + ht + I(ptl > 0)", "forward", "low ~ 1")
)
jsonlite::write_json(results, "tests/model_selection/r_step.json", auto_unbox = TRUE, digits = 8)
