"""Variances under a survey's design. Each row has one unsquared influence `u`, summed by cluster.

With `e` the contrast against other clusters, and `r` the residual of `z` from any correction:

    recipient   u = R - a f (sum of w e)
    donor       u = R + K e + (L - K) r
"""
