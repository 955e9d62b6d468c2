"""One breadth-first search for each root."""

import numpy as np

from gist_kernels.host.buffers import Array
from gist_kernels.host.jit import kernel


@kernel()
def search_from_roots(
    node_ptr: Array, batch: Array, arc_ptr: Array, neighbour: Array, roots: Array, hops: Array
) -> None:
    """Fill `hops` [R], which starts at -1, in a bag's row order."""
    queue, row = np.empty(len(batch), np.int64), 0
    for root in roots:
        origin = row - node_ptr[batch[root]]
        queue[0], hops[origin + root], done, found = root, 0, 0, 1
        while done < found:
            node = queue[done]
            done += 1
            for arc in range(arc_ptr[node], arc_ptr[node + 1]):
                if hops[origin + neighbour[arc]] < 0:
                    hops[origin + neighbour[arc]], queue[found] = hops[origin + node] + 1, neighbour[arc]
                    found += 1
        row = origin + node_ptr[batch[root] + 1]
