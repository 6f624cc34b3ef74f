"""The shared scoring rules: from readouts to questions, and from verdicts to scores."""
