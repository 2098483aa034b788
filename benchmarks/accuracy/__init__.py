"""Accuracy on real tables with hidden values, beside mice, miceforest and boosted AIPW."""
