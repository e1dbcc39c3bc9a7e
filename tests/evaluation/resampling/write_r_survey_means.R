# Writes r_survey_means.json: a simulated survey, and svymean's Brier score and accuracy under several designs.
# Run in this directory: Rscript write_r_survey_means.R
suppressMessages(library(survey))
set.seed(1)
data <- data.frame(stratum = rep(1:7, each = 20), psu = rep(1:2, each = 10), row = 1:140, psu_count = 5, row_count = 25)
log_odds <- rnorm(140) + 0.5 * (data$stratum - 4)
data$p <- round(plogis(log_odds), 2)
data$y <- rbinom(140, 1, plogis(log_odds + rep(rnorm(14), each = 10)))
data$weight <- round(data$stratum * runif(140, 1, 2), 1)
data$domain <- runif(140) < 0.6 & !(data$stratum == 3 & data$psu == 1)
data$lonely_stratum <- ifelse(data$stratum == 7 & data$psu == 2, 8, data$stratum)

describe <- function(...) svydesign(..., weights = ~weight, data = data, nest = TRUE)
stratified <- describe(ids = ~psu, strata = ~stratum)
fay <- as.svrepdesign(stratified, type = "Fay", fay.rho = 0.5)
options(survey.lonely.psu = "adjust")
designs <- list(
  stratified = stratified,
  elements = describe(ids = ~1, strata = ~stratum),
  two_stage_fpc = describe(ids = ~ psu + row, strata = ~stratum, fpc = ~ psu_count + row_count),
  subpopulation = subset(stratified, domain),
  lonely = describe(ids = ~psu, strata = ~lonely_stratum),
  fay = fay
)
results <- lapply(designs, function(design) {
  means <- svymean(~ I((p - y)^2) + as.numeric((p >= 0.5) == y), design)
  list(estimate = unname(coef(means)), se = unname(SE(means)))
})
data[paste0("replicate", 1:8)] <- weights(fay, "analysis")
writeLines(jsonlite::toJSON(list(data = data, results = results), dataframe = "columns", digits = 12), "r_survey_means.json")
