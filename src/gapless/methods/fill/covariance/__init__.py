"""The covariance between variables: its terms, its fit by EM, and conditioning on it."""
