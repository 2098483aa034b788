# Reads folders from standard input, and imputes `outcome` five times in each one's table.
suppressMessages(library(mice))
set.seed(0)
input <- file("stdin", "r")
while (length(folder <- readLines(input, n = 1))) {
  table <- read.csv(file.path(folder, "table.csv"), stringsAsFactors = TRUE)
  # With one incomplete column, further iterations would only repeat the first.
  imputed <- suppressWarnings(mice(table, m = 5, maxit = 1, method = "pmm", printFlag = FALSE))
  write.csv(imputed$imp$outcome, file.path(folder, "imputed.csv"), row.names = FALSE)
  cat("done\n")
}
