"""A reader of your own. Run it with `wsb run --reader examples/my_reader.py:MyReader ...`."""

import torch

from workspacebench import Readout


class MyReader:
    """The tokens whose input embeddings point most nearly along the vector."""

    def __init__(self, model, tokenizer):  # ask for either, both or neither
        embeddings = model.get_input_embeddings().weight[: len(tokenizer)].detach()
        self.directions = torch.nn.functional.normalize(embeddings.float().cpu(), dim=1)
        self.tokenizer = tokenizer

    def read(self, vectors, layer):  # fp32 [n, d_model] on the CPU: block `layer`'s output
        best = (vectors @ self.directions.T).topk(10).indices.tolist()
        return [Readout(tokens=[self.tokenizer.decode([token]) for token in ids]) for ids in best]
