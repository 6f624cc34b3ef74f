"""Keep the text, change the thought: whether a reader follows a swap made inside the model."""
