"""Mean Jacobians, for the J-lens and the R-lens: estimators, backward rules and files."""
