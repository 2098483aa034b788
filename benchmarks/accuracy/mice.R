# Reads folders from standard input, and imputes `outcome` five times in each one's table.
suppressMessages(library(mice))
set.seed(0)
# With one incomplete column, further iterations would only repeat the first.
impute <- function(table) {
  suppressWarnings(mice(table, m = 5, maxit = 1, method = "pmm", printFlag = FALSE))
}
# Predictors of very different sizes can make mice's equations singular.
standardised <- function(table) {
  numbers <- sapply(table, function(x) is.numeric(x) && sd(x, na.rm = TRUE) > 0)
  numbers["outcome"] <- FALSE
  table[numbers] <- lapply(table[numbers], function(x) as.vector(scale(x)))
  table
}
input <- file("stdin", "r")
while (length(folder <- readLines(input, n = 1))) {
  table <- read.csv(file.path(folder, "table.csv"), stringsAsFactors = TRUE)
  imputed <- tryCatch(impute(table), error = function(e) impute(standardised(table)))
  write.csv(imputed$imp$outcome, file.path(folder, "imputed.csv"), row.names = FALSE)
  cat("done\n")
}
