# Write r_recalibration.json: recalibration by glm of models that were fitted to other rows.
# Run from the repository's root: Rscript tests/model_selection/wrappers/write_r_recalibration.R
control <- list(epsilon = 1e-14, maxit = 100)
describe <- function(fit, terms = names(coef(fit))) {
  list(estimate = unname(coef(fit)[terms]), sd = unname(sqrt(diag(vcov(fit)))[terms]))
}
original <- glm(type ~ glu + bmi + age, binomial, MASS::Pima.tr, control = control)
new <- transform(MASS::Pima.te, score = predict(original, MASS::Pima.te), weight = 0.5 + npreg / 3)
weighted <- glm(type ~ score, quasibinomial, new, weights = weight, control = control)
bread <- summary(weighted)$cov.unscaled
scores <- model.matrix(weighted) * new$weight * residuals(weighted, "response")

# A multinomial likelihood is a Poisson one with an intercept for each row.
is_odd <- seq_len(150) %% 2 == 1
lda <- MASS::lda(Species ~ Sepal.Length + Sepal.Width, iris[is_odd, ])
rows <- iris[!is_odd, ][1:65, ]
long <- data.frame(
  row = factor(1:65), class = rep(levels(rows$Species), each = 65), score = c(log(predict(lda, rows)$posterior))
)
long$count <- as.integer(long$class == rows$Species)
multinomial <- suppressWarnings(glm(count ~ row + class + score, poisson, long, control = control))

fixture <- list(
  intercept = describe(glm(type ~ offset(score), binomial, new, control = control)),
  logistic = describe(glm(type ~ score, binomial, new, control = control)),
  weighted = list(estimate = unname(coef(weighted)), sd = unname(sqrt(diag(bread %*% crossprod(scores) %*% bread)))),
  multinomial = describe(multinomial, c("classversicolor", "classvirginica", "score"))
)
path <- "tests/model_selection/wrappers/r_recalibration.json"
writeLines(jsonlite::toJSON(fixture, digits = I(11), pretty = TRUE), path)
