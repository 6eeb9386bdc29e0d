"""Summaries of a few seeds' scores, along the last axis."""

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean without the lowest and highest quarter, rounded down to whole scores (arXiv 2108.13264)."""
    count = scores.shape[-1]
    quarter = count // 4
    return np.sort(scores, -1)[..., quarter : count - quarter].mean(-1)


def confidence_interval(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Student's t interval around the interquartile mean, for two scores or more.

    Its standard error is the larger of the plain mean's and Yuen's for a trimmed mean. With few seeds, Yuen's alone
    ignores the very scores that show how far runs can differ.
    """
    count = scores.shape[-1]
    quarter = count // 4
    kept = count - 2 * quarter
    ranked = np.sort(scores, -1)
    winsorised = ranked.clip(ranked[..., [quarter]], ranked[..., [-1 - quarter]])
    trimmed_variance = count * winsorised.var(-1) / (kept * (kept - 1))
    plain_variance = scores.var(-1, ddof=1) / count
    standard_error = np.sqrt(np.maximum(trimmed_variance, plain_variance))
    margin = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * standard_error
    centre = interquartile_mean(scores)
    return centre - margin, centre + margin
