"""Standard errors and intervals: unsquared influences by row in, variances and limits out.

The symbols are those of the manual's page on uncertainty. Row `i` has the survey weight `a` and an
own factor `f`, and gives the share `w` to donor `j`.

    z       the linearised value of a row that reads a donor      influence, linearised
    d       its contrast with the donor's neighbours              neighbours
    R       a row's influence, the sum of `a w z`                 row_influences
    K, L    a donor's weight, the sum of `a f w`; and corrected   donor_influences
    t       a donor's influence through others, the sum of `L d`  donor_influences
    V       the variance, for the table or the population         variance
    u       a row's whole influence, summed by cluster            design
"""
