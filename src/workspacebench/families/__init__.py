"""The families of questions: declarations, items, generators and the published layouts."""
