"""A narrow linear layer over many rows, with the BatchNorm and ReLU before it and the statistics after it."""
