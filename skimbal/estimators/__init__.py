"""The four estimators, and the parts that they share."""
