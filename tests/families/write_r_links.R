# Write r_links.json: glm and ordinal::clm fits under each link.
# Run from the repository's root: Rscript tests/families/write_r_links.R
loglog <- structure(list(
  linkfun = function(mu) -log(-log(mu)), linkinv = function(eta) exp(-exp(-eta)),
  mu.eta = function(eta) exp(-eta - exp(-eta)), valideta = function(eta) TRUE, name = "loglog"
), class = "link-glm")
describe <- function(fit) list(estimate = unname(coef(fit)), sd = unname(sqrt(diag(vcov(fit)))))
describe_glm <- function(link, positive) {
  formula <- I(low == positive) ~ age + smoke + offset(lwt / 500)
  fit <- glm(formula, binomial(if (link == "loglog") loglog else link), MASS::birthwt, control = list(epsilon = 1e-16, maxit = 100))
  c(describe(fit), list(deviances = c(fit$deviance, fit$null.deviance)))
}
housing <- transform(MASS::housing, Infl = factor(as.character(Infl)), Cont = factor(as.character(Cont)))
describe_link <- function(link) {
  clm <- ordinal::clm(Sat ~ Infl + Cont, weights = Freq, data = housing, link = link, gradTol = 1e-10)
  list(glm = lapply(0:1, describe_glm, link = link), clm = describe(clm))
}
fixture <- sapply(c("probit", "cloglog", "loglog"), describe_link, simplify = FALSE)
writeLines(jsonlite::toJSON(fixture, digits = I(11), pretty = TRUE), "tests/families/r_links.json")
