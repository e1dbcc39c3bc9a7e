# Writes r_optimism.json: simulated rows, the resamples that rms's validate draws from them, and its results.
# Run it in this directory.
suppressMessages(library(rms))
set.seed(1)
n <- 80
B <- 25
rows <- data.frame(a = round(rnorm(n), 2), b = round(rnorm(n), 2), c = round(rnorm(n), 2))
rows$y <- rbinom(n, 1, plogis(rows$a - 0.5 * rows$b))
rows$cluster <- rep(1:20, each = 4)
fit <- lrm(y ~ a + b + c, rows, x = TRUE, y = TRUE)

run_validation <- function(unit_count, ...) {
  set.seed(2)
  counts <- t(replicate(B, tabulate(sample(unit_count, replace = TRUE), unit_count)))
  set.seed(2)
  result <- validate(fit, B = B, ...)
  columns <- c("index.orig", "optimism", "index.corrected", "Lower", "Upper")
  list(counts = counts, Dxy = result["Dxy", columns], Slope = result["Slope", columns], B = result["B", columns])
}

output <- list(
  source = paste("rms", packageVersion("rms")), data = rows,
  rows = run_validation(n), clusters = run_validation(20, cluster = rows$cluster)
)
writeLines(jsonlite::toJSON(output, digits = NA, dataframe = "columns", auto_unbox = TRUE), "r_optimism.json")
