"""The thresholds that change an answer or a warning.

Sizes that only tune speed or memory are beside the code that they tune. The stated limits, past
which a job is refused, are in `_limits`.
"""

# --- Distances

# Differences that cancel to within this share of their size are a tie: scales are rounded, and so
# are values whose unit has been changed. Whitening rounds more.
TIE, WHITENED_TIE = 1e-12, 1e-10
# Directions with less than this share of the largest variance are collinearity, not spread.
RANK_CUTOFF = 1e-10

# --- Strata and support

# A stratum that a query adds is reported if it has fewer donors.
FEW_DONORS = 5
# Recipients unlike the donors are reported from this share of them all, if chance would put so many
# there less often than this. With very few donors, nearly all must lie far outside their range.
NOTABLE_SHARE, CHANCE, NEARLY_ALL = 0.05, 1e-3, 0.9
# A level is rare among donors if it is this many times commoner among recipients.
RARITY = 50
# A level of a filter or key must also have so many recipients for each donor.
RECIPIENTS_PER_DONOR = 5
# A filter or key is unmatched if donors keep this share of the gap in it that random ones would
# have, over so many links; and if the links miss this share of the value's differences by it.
# That loss must be of so many standard errors.
UNMATCHED_SHARE, UNMATCHED_LINKS, UNMATCHED_LOSS, UNMATCHED_ERRORS = 0.5, 30, 0.3, 2.0

# --- Known values

# A total is reported as lost to rounding under this share of the size of its terms.
CANCELLED = 1e-10
# The same for a plain difference, such as of two timestamps, which is then about 0.1% off.
CANCELLED_DIFFERENCE = 1e-13
# A macro's quantile is reported if its weights count under so many rows, with so many values each.
FEW_QUANTILE_ROWS, VALUES_PER_QUANTILE_ROW = 20, 30

# An own factor is unlike the donors' if theirs would move a mean by so many standard errors, so
# many standard deviations of the product, and this share of itself.
FACTOR_ERRORS, FACTOR_SPREADS, FACTOR_SHARE = 1.5, 0.25, 0.1
# For one that is no arithmetic of the covariates, it takes only these errors and this share.
COMPUTED_ERRORS, COMPUTED_SHARE = 2.5, 0.02
# Over so many donors, the product must have under this share of the borrowed value's coefficient
# of variation. Nearer 1, most of the warnings on real tables are false.
FACTOR_DONORS, FACTOR_VARIATION = 20, 0.7
# If under this share of the donors have the factor, the two results are not of the same rows.
FACTOR_KNOWN = 0.9

# --- The learned distance. Those of its models are in `_learning`.

LEARNED_K = 10
# How much the score of being a recipient counts in the distance, beside those of the outcome.
ABSENCE_WEIGHT = 0.3
# But no more than so many times the noise, in units of the score; and at least so much. That
# matters past an R² of 0.99. Below it, a lower weight did slight harm on real tables.
ABSENCE_PER_NOISE, LEAST_ABSENCE_WEIGHT = 3.0, 0.01
# That holds only if the log odds have at most this deviation: a density ratio of about 2.7.
MILD_LOG_ODDS = 1.0
# With fewer donors nothing is learned; with fewer recipients, no score of being one.
FEWEST_TO_LEARN = 30
# The most donors that an outcome is learned from, and the most rows of each side for its absence.
SAMPLED_DONORS, SAMPLED_FOR_ABSENCE = 30_000, 4_000
# So many donors are sampled for each level of a text column, up to a bound.
DONORS_PER_LEVEL, MOST_SAMPLED_DONORS = 20, 200_000
# The z statistic at which the effects of a column's values go with their log odds of absence, and
# how much a unit of those then counts in the distance.
LEVEL_ODDS_EVIDENCE, LEVEL_ODDS_WEIGHT = 2.5, 2.5
# Values go missing whole if the rows that share a recipient's are donors this much less often than
# chance would have it. They then get no odds.
MISSING_WHOLE = 0.15
# Too few donors share the recipients' postcodes or dates if the borrowed values would lose
# this share of their variance, with this z statistic.
LOST_VARIANCE, LOST_VARIANCE_EVIDENCE = 0.07, 3.0
# An interval then warns if their rows' going missing together multiplies a mean's variance so much.
CLUSTERED_VARIANCE = 1.2
# A kept match warns if small keys hide this much of its new rows' shift, in usual deviations.
LOST_SHIFT = 0.03
# A covariate is too often absent if this share of the recipients lack it, and so many times the
# donors'. Where it cannot divide them, it is left out if half of them lack it.
ABSENT_SHARE, ABSENT_RATIO, FEWEST_ABSENT = 0.1, 10, 3
# For another missing column it takes only so many times the donors' odds.
ABSENT_ODDS = 5
# One that is read all the same is reported if it matters, with those recipients taken to be so
# many of its standard deviations from its mean.
SHIFT_OF_ABSENT = 1.0
# The gaps of one that is left out tell of the outcome if so many donors lack it, and their mean
# residual has this z statistic, and is so many standard deviations.
FEWEST_TELLING_GAPS, TELLING_GAPS, TELLING_SPREADS = 5, 3.0, 0.1
# So many recipients must lack both of two columns, or have both, for the pair to be judged.
FEWEST_IN_PAIRS = 10
# One of two columns that donors have only apart is left out if they are so correlated.
REPEATING_CORRELATION = 0.4
# Recipients are divided by whether they have each of so many other missing columns; and so many of
# a match's patterns of gaps get models of their own.
INFORMING_SPLITS, LEARNED_PATTERNS = 3, 12
# So they are by a covariate's gaps, if one model would serve ill so many times the root of their
# number, kept between these shares of them; and by so many covariates at most.
DIVIDING_ROOTS, DIVIDING_SHARES, DIVIDING_COVARIATES = 2, (0.01, 0.1), 8
# If no more divide them than this, a kept match learns any pattern that new rows have.
NEW_ROWS_COVARIATES = 4
# Donors stand for the rows of a pattern of gaps if it has so many, and this share of the donors'.
DROPOUT_ROWS, DROPOUT_SHARE = 10, 0.005
# New rows are judged on at most so many covariates, each with this share of a score's variance.
MOST_JUDGED, LEAST_IMPORTANCE = 8, 0.02
# So many of an outcome's commonest levels get a score.
SCORED_LEVELS = 10
# A number with so few values may be a code, and an expression with so few is read by level. A level
# of either keeps its score if that adds to the number's own by so many standard errors.
CODE_VALUES, KEY_VALUES, LEVEL_EVIDENCE = 12, 31, 3.0
# A function that gives each code its own value, as a logarithm does, needs no such scores if it
# has this correlation with the code.
NEARLY_LINEAR = 0.9
# A computed feature joins a model if it explains this share of the residuals of an outcome, or of
# its absence. Adjacent rows are alike, so no test alone would do.
FEATURE_OF_OUTCOME, FEATURE_OF_ABSENCE = 0.02, 0.05
# A number is cut into bands where the residuals jump by so many standard errors, if that explains
# this share of them. Many rows show some faint misfit of any curve, which is not worth another fit.
JUMP_EVIDENCE, JUMP_SHARE = 5.5, 0.002
# Equalities, deviations and bands need residuals with this share of the score's variance.
NOISE_FOR_FEATURES = 0.02
# A key serves those unless recipients lack a donor of their level this much more than donors do.
NEW_LEVELS = 0.25
# A deviation from a key's mean is tried if its size, over that from the whole mean, lies here.
WITHIN_KEY = 1e-4, 0.5
# A part of a time is tried if its period recurs so often.
TIME_PART_REPEATS = 1.5
# A difference is tried if its spread is under this share of each column's.
NEARLY_EQUAL = 0.3
# An hour or a weekday with fewer donors is told of, if the average one has so many, and so many
# different hours or days.
DONORS_PER_TIME_LEVEL, TIMES_PER_TIME_LEVEL = 10, 3
# A factor of more values is a stratum if each has so many donors on average. With the second number
# in its smallest, it need not show that it tells anything.
DONORS_PER_FACTOR_VALUE, AMPLE_STRATUM = 50, 200
# The correction bends at these ranks of the recipients' scores, with so many donors on either side.
KNOT_RANKS, DONORS_PAST_KNOT = (0.1, 0.5, 0.9), 20
# Intervals shrink an output's slope along a score by a ridge of so many donors, times the ratio of
# the outcome's unexplained variance to its explained one.
SLOPE_RIDGE = 0.1

# --- Doubts about intervals. `benchmarks/doubts` counts their false alarms and misses.

# In standard errors: how far a rounded result may stray from a straight line and have an interval.
MOST_ROUGHNESS = 0.15
# In standard errors: the bias that the imbalance gives, how far the form of a correction moves an
# estimate, and how far the correction itself does.
MOST_BIAS, MOST_SHIFT, MOST_CORRECTION = 0.8, 1.0, 3.0
# Bends in a learned score fit a mean, a share or a quantile so well that they may move it further.
MOST_LEARNED_CORRECTION = 6.0
# In standard errors too, the bias that a correction's lack of fit leaves. Its estimate reads low,
# since near donors share only part of what the regression misses.
MOST_MISFIT = 0.5
# So many groups, each with so many recipients, have their own slopes set against a correction's.
SLOPE_GROUPS, SLOPE_RECIPIENTS = 50, 30
# The bias is estimated by a regression on all the donors, or on so many if they are more. Its ridge
# on standardised columns is this times their number, as if they explained two thirds of the value.
BIAS_DONORS, BIAS_DONORS_PER_RECIPIENT, BIAS_RIDGE = 20_000, 4, 0.5
# Past so many patterns of gaps, the rare ones share those donors, down to so many each.
BIAS_BLOCKS, BIAS_FEWEST = 8, 1_000
# Each group's model visits them all. So they are thinned to so many visits, but not below so many.
BIAS_VISITS, BIAS_VISITED = 10_000_000, 4_000
# A variance's bias rests on the products of the covariates. That regression has them up to so many
# numbers; with more, the squares alone show enough of it.
BIAS_CROSSED = 10
# The bias from donors picked without regard to their weights must also be so many of its own
# standard errors. It is estimated from so many pairs of a group and a donor, each with so many
# neighbours. More tied donors than these share by weight well enough.
WEIGHT_EVIDENCE, WEIGHT_PAIRS, WEIGHT_NEIGHBOURS, WEIGHT_TIES = 3.0, 50_000, 4, 500
# A step in the value at a filter's or key's boundary is estimated from so many such pairs, among
# donors of which at most so many are tied.
BOUNDARY_PAIRS, BOUNDARY_TIES = 100_000, 30
# A value is mostly 0 if it is something else in under this share of the weight. Then its interval
# needs so many effective rows of those, times their mean square over their squared mean, up to
# this. The table's error is a difference between two skewed totals, and so is less skewed.
NONZERO_SHARE, NONZERO_ROWS, NONZERO_UNEVENNESS = 0.25, {"population": 5, "table": 2}, 4
# No group is looked at unless all donors have so many zeros for each other value.
NONZERO_GATE = 0.01
# In a formula, such an aggregate must bring this share of the standard error.
NONZERO_PART = 0.4
# An interval needs so many effective donors for each unit of the value's squared skewness, times
# the order of its moments; but within this range.
DONORS_PER_SKEWNESS, NEEDED_DONORS = 3, (15, 60)
# Student's t serves a mean from this many, if the values' skewness is under this; and if so many
# donors in use differ from their neighbours with a skewness and a kurtosis under these.
DONORS_FOR_MEAN, MILD_SKEWNESS, DONORS_TO_SHOW_SKEWNESS, MILD_CONTRASTS = 5, 1, 50, (0.5, 6)
# A quantile needs so many on its thinner side.
DONORS_PAST_QUANTILE = 3
# That of a spread or a slope needs so many rows too.
ROWS_FOR_SPREAD = 6
# Under a learned distance the interval is narrow enough for a longer tail to matter. Past this
# skewness it needs Cochran's number of effective donors for each unit of its square.
LONG_TAIL, COCHRAN_DONORS = 5, 25
# The same for the squared deviations behind a spread, whose interval on the log scale needs fewer.
DONORS_FOR_SQUARES = 10
# A group with fewer donors would seldom show its tail, so it is judged by those of all groups.
DONORS_TO_SHOW_TAIL = 200
# Overlap is poor from this mean density ratio. More donors are no cure: they shrink the standard
# error faster than the bias from the tail that they still do not reach.
POOR_OVERLAP = 5.0
# Runs of recipients are reported from this factor on the true error, at which a 95% interval covers
# 87%. The growth, up to one of these lags, must be so many standard errors of the weights' part and
# of the noise's.
RUN_INFLATION, RUN_LAGS, RUN_EVIDENCE = 1.3, (2, 8, 32, 128, 512), (3.0, 4.0)
# They are sought in so many rows and values, and apart in so many groups that have so many rows.
RUN_ROWS, RUN_VALUES, RUN_SERIES = 65_000, 4_000_000, (16, 1_000)
# The noise is judged at so many donors, against twice `k` neighbours but within this range.
RUN_DONORS, RUN_NEIGHBOURS = 4_000, (4, 20)
# A table was sorted by a value if its rank leaps by this share of its range across the average run.
# With fewer runs than these, it must also move one way between them.
SORTED_JUMP, SORTED_RUNS = 0.4, 8
# Rows are copies if tied donors have equal values with this kappa, and the average row of one side
# then has so many equals that the other side lacks. That takes so many sets of equal rows.
COPIES_AGREEMENT, COPIES_EXCESS, COPIED_SETS = 0.4, 0.45, 10
# This share of the recipients must equal no donor, unless this share of the donors are tied.
COPIES_APART, ALL_COPIED = 0.85, 0.95
# Borrowing casts no doubt if its error and its bias are under this share of the sampling error.
# With fewer observed rows than these, that is more likely the luck of a donor or two.
NEGLIGIBLE_ERROR, MANY_OBSERVED_ROWS = 0.2, 30

# --- The report

# The most donors, and the most recipients, from which it learns what predicts a missing column.
SAMPLED_FOR_REPORT = 4_000
# An unused column is named if it explains this share of both the column and its absence, and if
# chance would do as much for any unused column less often than this.
OMITTED_SHARE, OMITTED_CHANCE = 0.002, 0.01
# But not one that goes missing with the column in a greater share of the recipients.
OMITTED_LACKING = 0.5

# --- Scores under shift

# The default `k` of a match on a model's prediction alone, where near rows are very near.
PREDICTION_K = 10
# Weights are reported, whatever the score, under so many effective rows; or, with neither `debias`
# nor an interval, from this mean density ratio.
FEW_EFFECTIVE_DONORS, POOR_OVERLAP_OF_WEIGHTS = 30, 3.0
# A ranking's score is reported if one of its classes has fewer effective rows.
FEW_OF_A_CLASS = 5

# --- Regression

# A term is collinear if those before it leave at most this share of its weighted squares.
COLLINEAR = 1e-14
# There is separation if a step that gains nothing still moves some row's linear predictor so far.
ESCAPING_STEP = 0.1

# --- The correction

# Standardised covariates are clipped here before they are squared, or skewed ones extrapolate.
BASIS_CLIP = 2.5
# But not one that a model reads, if its donors reach this far: the tail then sets the slope.
# It is clipped at this times their reach, since no raking could follow one wild recipient.
LONG_REACH, RANGE_MARGIN = 5.0, 2.0
# Raking cannot reach a mean that rests on a few donors, so rarer gaps and levels are left out.
COMMON_ROWS, COMMON_SHARE = 20, 0.025
# The share is waived for a column of up to so many levels that a model reads.
MOST_READ_LEVELS = 32
# Squares and products are left out of a wider basis, or with fewer donors for each of its columns.
MOST_BASIS_COLUMNS, DONORS_PER_COLUMN = 350, 5
# A donor's leverage in a correction at most doubles its residual.
MOST_LEVERAGE = 0.5
# The most products of flags, for an output that reads them beside a borrowed value.
MOST_FLAG_PRODUCTS = 60
# They are taken while each column has so many donors, and each must in effect rest on so many.
DONORS_PER_PRODUCT, FEWEST_CARRYING_PRODUCT = 20, 5
# Raking has failed if it needs more steps than these, a larger log tilt, or a larger coefficient.
RAKING_STEPS, LARGEST_TILT, LARGEST_COEFFICIENT = 40, 10, 1000
# Its ridge is then the least of these under which the tilt's factors have at most this variance. So
# a mean moves by at most one standard deviation of the borrowed values.
RAKING_RIDGES, LARGEST_TILT_VARIANCE = tuple(0.03 * 3**step for step in range(20)), 1.0
# A corrected mean may pass its own group's donors by this share of the range of all groups' donors.
PAST_OWN_DONORS = 0.1
# A group is swamped if the others spread this many times wider, and the correction moves it by this
# many of its own standard errors. Fewer rows than these cannot show their spread.
SWAMPING_SPREAD, SWAMPING_ERRORS, SWAMPING_ROWS = 3, 2, 10

# --- What a column holds. `benchmarks/messy_data.py` counts their false alarms and misses.

# Far values are reported from: an empty stretch beside them of so many times the others' range, and
# a standard deviation so many times the others'; up to this share of rows, beside so many others.
FAR_LONG_CODES = (0.5, 1.5, 0.6, 6)
FAR_SHORT_CODES = (1.5, 1.5, 0.3, 20)
FAR_VALUES = (5.0, 5.0, 0.1, 20)
# A heap at a code has at least this many rows, or this many times those of any value beside it.
HEAP = 5
# Text with no more levels than this, of so many rows on average, matches well enough as levels.
FEW_LEVELS, ROWS_PER_LEVEL = 15, 4
# A covariate follows the missing column if, among so many donors, sorting by that leaves it this
# many times fewer turns, of at least so many.
DERIVED_DONORS, DERIVED_ORDER, DERIVED_TURNS = 2_000, 200, 20
# Recipients agree in it if they differ from one value so many times less often than donors do.
DERIVED_AGREEMENT = 10
# It is a true cause if the values are this many times sparser where it parts them.
DERIVED_STRETCH = 8

# --- Density ratios

# Cross-validation tries these ridges, and these multiples of the median distance between centres.
KLIEP_RIDGES = (10.0, 1.0, 0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
KLIEP_WIDTHS = (4.0, 2.0, 1.0, 0.5, 0.25, 0.125)
# It uses so many rows of each sample: beyond that, it costs much and changes little. Once its
# objective is this far below the peak, a smaller ridge only overfits more.
VALIDATION_ROWS, PAST_THE_PEAK = 10_000, 0.1
# A direction with less variance than this, relative to the features' size, is rounding noise.
FLAT_VARIANCE = 1e-13
# A ratio is reported if weighting leaves it fewer effective rows.
FEW_EFFECTIVE_ROWS = 10
# A missingness function is reported if the count of missing rows is off by so many standard errors:
# far enough that a right one practically never is.
IMPLAUSIBLE_COUNT = 5.0
# A class with no missing row has had them dropped, if its function accounts for over so many.
DROPPED_ROWS = 10
# Equal rows can score differently in their last bits, and a tie must go to the null class.
TIED_SCORES = 1e-9

# --- Intervals

# A donor's noise is judged against this many of its nearest other donors. Under a learned
# distance it is up to so many: a recipient's k donors reach past those that agree with each other.
NEIGHBOURS, LEARNED_NEIGHBOURS = 2, 6
# But only up to so many donors, since the further ones take 180 MB for each million.
LEARNED_NEIGHBOURS_DONORS = 250_000
# If more points than these tie for that place, across a text covariate's levels, so many are taken.
MANY_TIED_SITES, SAMPLED_TIED_SITES = 100, 16
# The donors that carry a variance count as at least this many degrees of freedom. One outlier would
# otherwise make an interval several times wider than it needs to be.
LEAST_CARRIERS = 4
# Up to this many pairs of a group and a donor, the noise that a correction brings in from other
# groups' donors is exact. Past it, that noise is taken to be as the group's own.
EXACT_CORRECTED_PAIRS = 500_000

# --- Survey designs. `benchmarks/study` counts the false alarms and misses of their warning.

# A donor's noise is judged against this many of its nearest donors in other clusters.
DESIGN_NEIGHBOURS = 8
# A variance is reported if in effect fewer clusters carry it than so many, and than this share of
# them all: as their sizes foretell, or else as it fell out. Of equal clusters, about a third do.
FEW_LARGE_CLUSTERS, FEW_CARRYING_CLUSTERS = (6, 0.3), (3, 0.1)
# By their partial leverages: rows or clusters that are under this many, and under this share of
# all, limit a coefficient's degrees of freedom. Under the next number, it has no interval.
FEW_DECIDING_UNITS, FEW_DECIDING_SHARE, ONE_DECIDING_UNIT = 10, 0.25, 1.25
# Nor has it if under so many clusters decide it, and its design effect is under this.
FITTED_CLUSTERS, FITTED_DESIGN_EFFECT = 3, 0.05
# For the table, those rules hold if recipients have this share of the leverage.
DECIDING_BORROWED = 0.2
# A logistic or Poisson model with slopes needs so many events for each term.
EVENTS_PER_TERM = 5
# A mean of only two values, such as 1 and 2, is a share if so many donors have each. A few equal
# claims among zeros are not.
DONORS_OF_CODE = 10
# A share of fewer events has limits too lopsided for a formula's symmetric ones.
EVENTS_FOR_SYMMETRY = 5
# A denominator is near 0 within so many standard errors. Few rows make a total's error large, but
# only values of both signs let it pass the total.
ERRORS_TO_ZERO, ERRORS_OF_TOTAL_TO_ZERO = 2, 0.99
# That is sought only in a result whose standard error is over this share of it.
NOISY_RESULT = 0.3
# Replicate weights are not full ones if their mean is off the weights' by more than this factor.
REPLICATE_FACTOR = 1.9
# Under their right method, they give a row's total a variance of about its square: within these.
REPLICATE_VARIANCES = 0.4, 3.0
# Replicates that give a row's weight under this share of the usual variance allow for an `fpc`.
FINITE_REPLICATES = 0.8
# Take-all strata count towards degrees of freedom, as in R, unless the rest give under this share.
DRAWN_FREEDOM = 0.5
# The rank of replicate weights is found to R's tolerance, from so many of a batch's rows, and with
# at least so many of each group's for each replicate. Past so many products it is not looked for.
RANK_TOLERANCE, RANKED_ROWS, RANKED_ROWS_PER_REPLICATE, RANKED_PRODUCTS = (
    1e-5,
    20_000,
    20,
    8_000_000,
)
