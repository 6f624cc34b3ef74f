"""Whether a reader helps a model that audits the subject to find what it was thinking."""
