# Write r_formulas.json: R's model matrices and glm fits for random formulas on a synthetic table.
# Run from the repository's root: Rscript tests/design/write_r_formulas.R
set.seed(1)
n <- 300
table <- data.frame(
  x = round(rnorm(n), 2), z = round(rnorm(n), 2), w = round(runif(n, 0.5, 3), 2), k = sample(c(2, 5, 10), n, TRUE),
  a = sample(c("p", "q", "r"), n, TRUE), b = sample(c("u", "v"), n, TRUE), c = sample(c("e", "f", "g"), n, TRUE),
  flag = runif(n) < 0.5
)
table$nested <- paste0(table$a, sample(1:2, n, TRUE))
table$y <- rbinom(n, 1, plogis(0.4 * table$x))
# A column's checksum is its product with this vector.
probe <- round(rnorm(n), 2)

pick <- function(values, prob = NULL) values[sample(length(values), 1, prob = prob)]
variables <- c(
  rep(c("x", "z", "a", "b", "c"), 4), "w", "flag", "factor(k)", "I(x > 0)", "I(z <= w - 2)", "I(flag)", "log(w)",
  "sqrt(w + 1)", "scale(z)", "poly(w, 2)", "poly(x, degree=3)", "I(x**2)", "I(-z**2)", "I(w**2**-1)", "I(2**-w**2)",
  "I(x - z - w * 1e-1)", "I(x / w / 2)", "I((x > 0) * (z < 1))", "log1p(w * .5)"
)
generate_terms <- function(depth) {
  if (depth == 0 || runif(1) < 0.15) return(pick(variables))
  operand <- function() sprintf(pick(c("%s", "(%s)")), generate_terms(depth - 1))
  operator <- pick(c(" + ", ":", " * ", " / ", " - ", "**"), c(4, 4, 2, 1.5, 1, 0.7))
  if (operator == "**") return(sprintf("(%s + %s + %s)**%d", operand(), operand(), pick(variables), pick(2:3)))
  paste0(operand(), operator, operand())
}

describe_matrix <- function(text) {
  matrix <- model.matrix(as.formula(paste("~", text)), table)
  list(text = text, checksums = I(unname(drop(probe %*% matrix))))
}
describe_fit <- function(text) {
  formula <- as.formula(paste("y ~", text))
  # A smaller epsilon would also stop glm from detecting aliased columns, so iterate again instead.
  fit <- glm(formula, binomial, table)
  fit <- do.call(glm, list(formula, binomial, table, etastart = predict(fit)))
  c(describe_matrix(text), list(coefficients = I(unname(coef(fit))), deviance = deviance(fit)))
}
# Keep small models in which the classes are not separated. R discards a product whose left operand has no term.
is_usable <- function(text) {
  formula <- as.formula(paste("y ~", text))
  if (!ncol(model.matrix(formula, table)) %in% 2:20) return(FALSE)
  fit <- suppressWarnings(glm(formula, binomial, table))
  max(abs(predict(fit))) < 8 && !has_empty_operand(formula[[3]])
}
has_empty_operand <- function(node) {
  if (!is.call(node) || !as.character(node[[1]]) %in% c("+", "-", "*", "/", ":", "^", "(")) return(FALSE)
  is_empty <- as.character(node[[1]]) %in% c("*", "/") && !length(labels(terms(as.formula(call("~", node[[2]])))))
  is_empty || any(vapply(as.list(node)[-1], has_empty_operand, TRUE))
}

texts <- c(
  "a/nested", "a/nested/x", "a/nested + b", "a:nested", "x:a + x:b", "x:z + x:a", "I(x > 0):z", "a:b + a:c",
  "a:b + c:flag", "(1 + x):a", "(1 + x) * a", "x + offset(z) + offset(z)", "x + offset(z) + offset(log(w))",
  "I(w**2**3 / 1e3)", "I(x * 1e-3)", "poly(x, 2):a + poly(x, 2):b", "I(x > 0) * a - a", "factor(k) + I(k):x"
)
while (length(texts) < 320) {
  text <- generate_terms(pick(2:3))
  if (is_usable(text)) texts <- union(texts, text)
}
# The left sides of group terms, whose columns lme4 takes from model.matrix.
effects <- c(
  "0 + a + b", "0 + x + a", "0 + a:b", "0 + x:a", "0 + x:a + b", "0 + a * b", "0 + x + x:a", "0 + I(x > 0)", "a:b",
  "1 + x - 1", "x + 0", "0 + x + 1", "-1 + a", "x:a + x", "x * b - x", "0 + flag + x:flag", "0 + x:a + x:b"
)
fixture <- list(table = table, probe = probe, fits = lapply(texts, describe_fit), effects = lapply(effects, describe_matrix))
json <- jsonlite::toJSON(fixture, dataframe = "columns", auto_unbox = TRUE, digits = I(8), na = "null")
writeLines(gsub('{"text"', '\n{"text"', json, fixed = TRUE), "tests/design/r_formulas.json")
