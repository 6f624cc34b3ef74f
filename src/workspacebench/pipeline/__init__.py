"""The stages of a run: gate, plan, produce, score."""
