# Write r_brms.json: two posteriors of one Stan program, for the brms rows of docs/coming-from.md.
# Run from the repository's root: Rscript tests/write_r_brms.R
# rstan needs the BH package and, with oneTBB, -DTBB_INTERFACE_NEW in CXX17FLAGS.
suppressMessages(library(brms))
set.seed(1)
row_count <- 160
data <- data.frame(
  a = round(rnorm(row_count, 0.5), 2), b = round(rnorm(row_count), 2), g = rep(letters[1:10], 16),
  n = sample(3, row_count, TRUE), w = sample(2, row_count, TRUE)
)
probability <- with(data, plogis(0.4 * a + 0.2 * b + rnorm(10, sd = 0.7)[factor(g)] + rnorm(10, sd = 0.4)[factor(g)] * a))
data <- transform(data, events = rbinom(row_count, n, probability), y = rbinom(row_count, 1, probability))

priors <- prior(normal(0, 1.5), class = Intercept) + prior(normal(1, 2), coef = a) + prior(normal(0, 0.5), coef = b) +
  prior(exponential(1), class = sd, group = g) + prior(lkj(4), class = cor)
weighted <- brm(
  events | trials(n) + weights(w) ~ a + b + (a | g), data, binomial(), priors,
  sample_prior = "yes", chains = 2, iter = 3000, warmup = 500, seed = 1, refresh = 0, control = list(adapt_delta = 0.9)
)
bernoulli <- update(weighted, newdata = transform(data, events = y, n = 1, w = 1), recompile = FALSE, seed = 1, refresh = 0)

describe_fit <- function(fit) {
  variables <- c("b_Intercept", "b_a", "b_b", "sd_g__Intercept", "sd_g__a", "cor_g__Intercept__a")
  parameters <- posterior::summarise_draws(as_draws_df(fit, variables), "mean", "sd", "mcse_mean", "rhat")
  hypotheses <- hypothesis(fit, c("a > b", "b = 0"))$hypothesis
  list(
    parameters = as.data.frame(parameters), hypotheses = hypotheses[c("Estimate", "CI.Lower", "CI.Upper", "Evid.Ratio", "Post.Prob")],
    epred = colMeans(posterior_epred(fit))[1:10], elpd = suppressWarnings(loo(fit))$estimates["elpd_loo", ]
  )
}
output <- list(
  source = paste("brms", packageVersion("brms")), data = data, weighted = describe_fit(weighted), bernoulli = describe_fit(bernoulli)
)
jsonlite::write_json(output, "tests/r_brms.json", dataframe = "columns", auto_unbox = TRUE, digits = 4)
