# Write r_surveys.json: fits by R's survey package to a synthetic table, and to the package's own tables.
# Run from the repository's root: Rscript tests/fitting/write_r_surveys.R
# With a directory as its argument, it only writes the package's tables there, as CSV files.
suppressMessages(library(survey))
data(api); data(nhanes); data(yrbs)

add_replicates <- function(table, design) {
  weights <- weights(design, "analysis")
  colnames(weights) <- paste0("r", seq_len(ncol(weights)))
  cbind(table, weights)
}
prepare_api <- function(table) transform(table, y = as.integer(sch.wide == "Yes"), band = findInterval(api00, c(600, 700)))
tables <- list(
  nhanes = transform(nhanes, y = HI_CHOL, agecat = as.integer(agecat), is_adult = as.integer(agecat) > 1),
  yrbs = transform(yrbs, y = 2 - qn8),
  apistrat = prepare_api(apistrat), apiclus1 = prepare_api(apiclus1), apiclus2 = prepare_api(apiclus2)
)
tables$apiclus2 <- transform(tables$apiclus2, fpc2 = as.numeric(fpc2))
tables$apiclus1 <- add_replicates(tables$apiclus1, as.svrepdesign(svydesign(~dnum, weights = ~pw, data = apiclus1)))
if (length(directory <- commandArgs(TRUE))) {
  for (name in names(tables)) write.csv(tables[[name]], file.path(directory, paste0(name, ".csv")), row.names = FALSE)
  quit()
}

set.seed(1)
cluster <- rep(1:24, each = 8)
synthetic <- data.frame(
  stratum = (cluster - 1) %/% 6, psu = (cluster - 1) %% 6, row = seq_along(cluster), lonely = pmin(cluster, 3),
  psu_count = 10 + 5 * ((cluster - 1) %/% 6), row_count = 10 + cluster, weight = round(rlnorm(192, 3, 0.5)),
  x = round(rnorm(192), 2), a = sample(c("p", "q", "r"), 192, TRUE), is_member = runif(192) < 0.8 & cluster %% 5 > 0
)
latent <- 0.7 * synthetic$x + rnorm(24)[cluster] + rlogis(192)
synthetic <- transform(
  synthetic, y = as.integer(latent > 0), band = findInterval(latent, c(-1, 0, 1)), cluster = cluster, fraction = 6 / psu_count
)
synthetic$partial <- ifelse(cluster %% 7 == 0 | runif(192) < 0.1, NA, synthetic$y)
bootstrap <- as.svrepdesign(svydesign(~cluster, weights = ~weight, data = synthetic), "bootstrap", replicates = 10)
tables$synthetic <- add_replicates(synthetic, bootstrap)

to_formula <- function(names) if (!is.null(names)) reformulate(names)
# `fields` are the parameters of bayesclf's SurveyDesign.
make_design <- function(table, fields) {
  lonely <- fields$lonely_clusters
  options(survey.lonely.psu = if (is.null(lonely)) "fail" else lonely)
  design <- if (is.null(fields$replicate_weights)) {
    ids <- if (is.null(fields$clusters)) ~1 else to_formula(fields$clusters)
    svydesign(ids, strata = to_formula(fields$strata), weights = to_formula(fields[["weights"]]),
              fpc = to_formula(fields$fpc), data = table, nest = TRUE)
  } else {
    scale <- fields$replicate_scale
    count <- length(fields$replicate_weights)
    arguments <- list(data = table, repweights = table[fields$replicate_weights], weights = table[[fields$weights]],
                      type = if (is.character(scale)) scale else "other", mse = identical(fields$replicate_centre, "estimate"))
    if (is.numeric(scale)) arguments <- c(arguments, list(scale = 1, rscales = scale))
    if (identical(scale, "JK1")) arguments$scale <- (count - 1) / count
    do.call(svrepdesign, arguments)
  }
  if (is.null(fields$subpopulation)) design else design[table[[fields$subpopulation]], ]
}

# The survey package has no multinomial model, so this passes the influence functions of nnet's fit to svytotal.
fit_softmax <- function(formula, design) {
  table <- cbind(design$variables, w = weights(design))
  fit <- nnet::multinom(formula, table, weights = w, Hess = TRUE, reltol = 1e-16, abstol = 0, maxit = 1000, trace = FALSE)
  X <- model.matrix(formula, table)
  scores <- do.call(cbind, lapply(seq_len(nrow(coef(fit))) + 1, function(k) X * residuals(fit)[, k]))
  list(estimate = c(t(coef(fit))), sd = unname(SE(svytotal(scores %*% solve(fit$Hessian), design))))
}

describe_fit <- function(table, formula, ..., model = "logistic", link = "logit") {
  fields <- list(...)
  design <- make_design(tables[[table]], fields)
  summary <- if (model == "logistic") {
    fit <- eval(bquote(svyglm(as.formula(formula), design, family = quasibinomial(.(link)), epsilon = 1e-16, maxit = 100)))
    limits <- confint(fit)
    list(estimate = coef(fit), sd = SE(fit), lower = limits[, 1], upper = limits[, 2], p = coef(summary(fit))[, 4])
  } else if (model == "ordinal") {
    formula_r <- as.formula(sub("band", "factor(band)", formula))
    # svyolr's "cloglog" is the log-log link, which is the complementary log-log link of the reversed levels.
    if (link == "cloglog") formula_r <- as.formula(sub("band", "factor(-band)", formula))
    size <- length(coef(svyolr(formula_r, design)))
    control <- list(reltol = 1e-16, maxit = 1000, ndeps = rep(1e-6, size))
    fit <- svyolr(formula_r, design, control = control, method = sub("logit", "logistic", link))
    if (inherits(design, "svyrep.design")) {  # svyolr does not pass `control` to its refits
      fit$var <- vcov(withReplicates(design, function(w, data) {
        refit <- MASS::polr(formula_r, cbind(data, w = w), weights = w, start = coef(fit), control = control)
        c(refit$coefficients, refit$zeta)
      }))
    }
    order <- c(length(fit$coefficients) + seq_along(fit$zeta), seq_along(fit$coefficients))
    if (link == "cloglog") order[seq_along(fit$zeta)] <- rev(order[seq_along(fit$zeta)])
    list(estimate = coef(fit)[order] * (if (link == "cloglog") -1 else 1), sd = sqrt(diag(vcov(fit)))[order])
  } else {
    fit_softmax(as.formula(formula), design)
  }
  list(table = table, formula = formula, model = model, link = link, design = fields, summary = lapply(summary, function(x) I(unname(x))))
}

describe_synthetic <- function(..., formula = "y ~ x + a") describe_fit("synthetic", formula, ...)
describe_stratified <- function(...) describe_synthetic(weights = "weight", strata = "stratum", clusters = "psu", ...)
describe_lonely <- function(rule) describe_synthetic(weights = "weight", strata = "lonely", clusters = "cluster", lonely_clusters = rule)
describe_replicated <- function(scale, ...) {
  describe_synthetic(weights = "weight", replicate_weights = paste0("r", 1:10), replicate_scale = scale, ...)
}
describe_nhanes <- function(formula, ...) {
  describe_fit("nhanes", formula, weights = "WTMEC2YR", strata = "SDMVSTRA", clusters = "SDMVPSU", ...)
}
describe_jackknife <- function(formula, ...) {
  describe_fit("apiclus1", formula, weights = "pw", replicate_weights = paste0("r", 1:15), replicate_scale = "JK1", ...)
}
fits <- list(
  "weights" = describe_synthetic(weights = "weight"),
  "clusters" = describe_synthetic(clusters = "cluster"),
  "strata" = describe_synthetic(weights = "weight", strata = "stratum"),
  "strata and clusters" = describe_stratified(),
  "population sizes" = describe_stratified(fpc = "psu_count"),
  "sampling fractions" = describe_stratified(fpc = "fraction"),
  "two stages" = describe_synthetic(strata = "stratum", clusters = c("psu", "row"), fpc = c("psu_count", "row_count")),
  "subpopulation" = describe_stratified(subpopulation = "is_member"),
  "missing labels" = describe_stratified(formula = "partial ~ x + a"),
  "stratum as a term" = describe_stratified(formula = "y ~ x + factor(stratum)"),
  "ordinal" = describe_stratified(formula = "band ~ x + a", model = "ordinal"),
  "softmax" = describe_stratified(formula = "band ~ x + a", model = "softmax"),
  "lonely certainty" = describe_lonely("certainty"),
  "lonely adjust" = describe_lonely("adjust"),
  "lonely average" = describe_lonely("average"),
  "bootstrap" = describe_replicated("bootstrap"),
  "BRR" = describe_replicated("BRR"),
  "JK2" = suppressWarnings(describe_replicated("JK2")),
  "successive differences" = describe_replicated("successive-difference", replicate_centre = "estimate"),
  "replicate scales" = describe_replicated(1:10 / 50, subpopulation = "is_member"),
  "ordinal replicates" = describe_replicated("bootstrap", formula = "band ~ x", model = "ordinal"),
  "probit" = describe_stratified(link = "probit"),
  "cloglog" = describe_stratified(link = "cloglog", formula = "y ~ x + a + offset(x / 2)"),
  "cloglog replicates" = describe_replicated("bootstrap", link = "cloglog"),
  "ordinal probit" = describe_stratified(formula = "band ~ x + a", model = "ordinal", link = "probit"),
  "ordinal cloglog" = describe_stratified(formula = "band ~ x + a", model = "ordinal", link = "cloglog"),
  "level intercepts" = describe_stratified(formula = "y ~ 0 + a + x"),
  "level intercepts, probit" = describe_stratified(formula = "y ~ 0 + a + x", link = "probit"),
  "level intercepts, replicates" = describe_replicated("bootstrap", formula = "y ~ 0 + a + x"),
  "no intercept" = describe_stratified(formula = "y ~ 0 + x"),
  "nhanes" = describe_nhanes("y ~ factor(race) + factor(agecat) * factor(RIAGENDR)"),
  "nhanes adults" = describe_nhanes("y ~ factor(race) + agecat", subpopulation = "is_adult"),
  "yrbs" = describe_fit("yrbs", "y ~ 1", weights = "weight", strata = "stratum", clusters = "psu"),
  "apistrat" = describe_fit("apistrat", "y ~ ell + meals", weights = "pw", strata = "stype", fpc = "fpc"),
  "apiclus1" = describe_fit("apiclus1", "y ~ ell + meals", weights = "pw", clusters = "dnum", fpc = "fpc"),
  "apiclus2" = describe_fit("apiclus2", "y ~ ell + meals", clusters = c("dnum", "snum"), fpc = c("fpc1", "fpc2")),
  "api ordinal" = describe_fit("apiclus1", "band ~ ell + mobility", weights = "pw", clusters = "dnum", fpc = "fpc", model = "ordinal"),
  "api jackknife" = describe_jackknife("y ~ ell + meals"),
  "api ordinal jackknife" = describe_jackknife("band ~ ell + mobility", model = "ordinal")
)

# The predictive margins of a factor, whose variance includes that of the rows that are averaged.
design <- make_design(tables$synthetic, fits[["strata and clusters"]]$design)
fit <- svyglm(y ~ x * a, design, family = quasibinomial, epsilon = 1e-14)
margins <- lapply(c("p", "q"), function(level) {
  X <- model.matrix(~ x * a, transform(tables$synthetic, a = factor(level, c("p", "q", "r"))))
  probability <- plogis(drop(X %*% coef(fit)))
  list(probability = probability, gradient = coef(svymean(X * probability * (1 - probability), design)))
})
difference <- svymean(margins[[2]]$probability - margins[[1]]$probability, design)
gradient <- margins[[2]]$gradient - margins[[1]]$gradient
sd <- sqrt(drop(vcov(difference) + gradient %*% vcov(fit) %*% gradient))
effect <- unname(coef(difference)) + c(0, -1, 1) * qt(0.975, fit$df.residual) * sd

output <- list(table = as.list(tables$synthetic), fits = fits, effect = effect)
jsonlite::write_json(output, "tests/fitting/r_surveys.json", digits = 12, auto_unbox = TRUE, na = "null")
