"""MinHash and HyperLogLog sketches, and estimates from them."""
