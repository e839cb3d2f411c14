"""What the estimators share: parameters, the fit sequence, defaults and fitted state."""
