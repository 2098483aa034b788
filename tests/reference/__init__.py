"""A slow, plain statement of what a query means, which the product is held to.

It shares no code with nnquery. It compares every recipient with every donor in exact rational
arithmetic, so a tie needs no tolerance, and it keeps one edge for each pair of rows.

| file | job |
| --- | --- |
| `expressions` | expressions that belong to no engine |
| `questions` | a whole query: source, options, filters, keys and outputs |
| `rows` | a data frame as rows of exact values |
| `distances` | squared distances on the three scales |
| `matching` | each recipient's donors and their shares |
| `aggregates` | aggregates of weighted values |
| `sides` | which parts of an expression read the row, and which its donor |
| `answers` | strata, groups and unmatched recipients |
| `pairs` | the donors' weights, and the table of pairs |
| `raking` | the bias correction |
| `intervals` | standard errors |
"""
