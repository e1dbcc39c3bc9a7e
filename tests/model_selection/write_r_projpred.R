# Write r_projpred.json: projpred's search paths, cross-validated by PSIS-LOO, for posterior draws from bayesclf.
# `python -m tests.benchmarks projpred` exports the tables and the draws of the linear predictor, and runs this script.
suppressMessages(library(projpred))
directory <- commandArgs(trailingOnly = TRUE)[1]

run_search <- function(name) {
  data <- read.csv(file.path(directory, paste0(name, ".data.csv")), stringsAsFactors = TRUE)
  predictors <- as.matrix(read.csv(file.path(directory, paste0(name, ".draws.csv"))))
  reference <- init_refmodel(
    list(predictors = predictors), data, reformulate(setdiff(names(data), "y"), "y"), binomial(),
    ref_predfun = function(fit, newdata = NULL) fit$predictors,
    extract_model_data = function(object, newdata = NULL, wrhs = NULL, orhs = NULL, extract_y = TRUE) {
      list(y = data$y, weights = rep(1, nrow(data)), offset = rep(0, nrow(data)))
    },
    cvrefbuilder = identity
  )
  # The order is from the default search, with 20 clusters of draws. The folds use 1 cluster to search and 5 to predict,
  # which takes about a fiftieth of the projections of the default 20 clusters and 400 draws.
  order <- solution_terms(varsel(reference, method = "forward", nclusters_pred = 5, verbose = FALSE, seed = 1))
  time <- system.time(result <- suppressWarnings(
    cv_varsel(reference, method = "forward", nclusters = 1, nclusters_pred = 5, verbose = FALSE, seed = 1)
  ))
  path <- summary(result, stats = "elpd", type = c("mean", "se"))$selection
  list(
    terms = order, elpd = path$elpd.loo, se = path$se, reference_elpd = sum(result$summaries$ref$lppd),
    seconds = time[["user.self"]] + time[["sys.self"]]
  )
}

names <- sub(".data.csv", "", list.files(directory, "data.csv"), fixed = TRUE)
results <- list(version = format(packageVersion("projpred")), tables = lapply(setNames(nm = names), run_search))
jsonlite::write_json(results, "tests/model_selection/r_projpred.json", auto_unbox = TRUE, digits = 3, pretty = TRUE)
