"""torch's GRU over windows from a zero state, for the CPU: the cost of the paper recipe.

A slot's input takes few distinct values, so many windows begin alike. They form a prefix tree, in which each
node's state is computed once. One matrix product advances all new nodes of a level, and one pass applies the
gates:

    r = sigmoid(W_ir x + b_ir + W_hr h + b_hr)      n = tanh(W_in x + b_in + r (W_hn h + b_hn))
    z = sigmoid(W_iz x + b_iz + W_hz h + b_hz)      h' = n + z (h - n)
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel

_Weights = tuple[Floats, Floats, Floats, Floats]
"""W_i, (F, 3H); W_h, (H, 3H); b_i and b_h, (3H,)."""
_WEIGHTS_TYPE = "Tuple((f4[:, ::1], f4[:, ::1], f4[::1], f4[::1]))"
_Nodes = tuple[Ints, Ints, Floats, Floats, Floats]
"""A hash table of node indices; and for each node its parent, x, h', and (r, z, n, W_hn h + b_hn) if those
are kept. Node 0 is the root, with the zero state."""
_NODES_TYPE = "Tuple((i4[::1], i4[::1], f4[:, ::1], f4[:, ::1], f4[:, ::1]))"
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
# BLAS first repacks the weights, which takes longer than a product with fewer rows than this.
_MIN_BLAS_ROWS = 40
# The limit for the states of one call without gradients: 16 MB.
_MAX_STATE_VALUES = 2**22


def compute_final_states(gru: nn.GRU, windows: Tensor) -> Tensor:
    """Return the state of `gru` after each of `windows`, (B, T, F), shape (B, H)."""
    states: Tensor
    if not windows.is_cpu:
        states = gru(windows.transpose(0, 1))[1][0]
    elif torch.is_grad_enabled():
        states = _WindowFunction.apply(windows, *gru.parameters())  # type: ignore[no-untyped-call]
    else:
        tree = PrefixTree(gru.parameters(), _MAX_STATE_VALUES // gru.hidden_size)
        states = torch.from_numpy(tree.compute_states(windows.numpy()))
    return states


class PrefixTree:
    """Caches up to `capacity` states of the GRU with `parameters`, which must not change meanwhile."""

    def __init__(self, parameters: Iterable[Tensor], capacity: int, *, keeps_gates: bool = False) -> None:
        self._weights: Any = tuple(np.ascontiguousarray(each.detach().numpy().T) for each in parameters)
        feature_count, state_size = (len(matrix) for matrix in self._weights[:2])
        self._capacity, self._node_count = capacity, 1
        self._nodes: _Nodes = (
            np.zeros(2 << capacity.bit_length(), np.int32),
            np.zeros(capacity + 1, np.int32),
            np.zeros((capacity + 1, feature_count), np.float32),
            np.empty((capacity + 1, state_size), np.float32),
            np.empty((capacity + 1 if keeps_gates else 1, 4 * state_size), np.float32),
        )
        self._nodes[3][0] = 0

    def compute_states(self, windows: Floats) -> Floats:
        """Return the state after each of `windows`, (B, T, F), shape (B, H). `capacity` is at least T."""
        window_count, slot_count, _ = windows.shape
        if window_count > (limit := self._capacity // slot_count):
            parts = (windows[first : first + limit] for first in range(0, window_count, limit))
            return np.concatenate([*map(self.compute_states, parts)])
        if self._node_count + window_count * slot_count > self._capacity + 1:
            self._nodes[0][:], self._node_count = 0, 1
        self._leaves, self._level_starts = (
            np.zeros(window_count, np.int32),
            np.empty(slot_count + 1, np.int64),
        )
        self._node_count = _insert_windows.compiled(
            np.ascontiguousarray(windows),
            self._weights,
            self._nodes,
            self._node_count,
            self._leaves,
            self._level_starts,
        )
        return self._nodes[3].take(self._leaves, 0)

    def compute_gradients(self, final_gradients: Floats) -> list[Tensor]:
        """Return the parameters' gradients, given those of the states that the tree's only call returned."""
        parents = self._nodes[1][: self._node_count]
        inputs, states, gates = (array[: self._node_count] for array in self._nodes[2:])
        size = states.shape[1]
        recurrent_weights = np.ascontiguousarray(self._weights[1].T)
        _backpropagate.compiled(
            final_gradients.copy(), recurrent_weights, self._nodes, self._leaves, self._level_starts
        )
        sums = torch.from_numpy(gates[1:])
        by_input = nn.functional.pad(torch.from_numpy(inputs[1:]), (0, 1), value=1).T @ sums
        input_side = torch.cat([by_input[:, : 2 * size], by_input[:, 3 * size :]], 1)
        by_state = sums[:, : 3 * size].T @ torch.from_numpy(states.take(parents[1:], 0))
        return [input_side[:-1].T, by_state, input_side[-1], by_input[-1, : 3 * size]]


class _WindowFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, windows: Tensor, *parameters: Tensor) -> Tensor:
        context.tree = PrefixTree(parameters, windows.shape[0] * windows.shape[1], keeps_gates=True)
        return torch.from_numpy(context.tree.compute_states(windows.numpy()))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.tree.compute_gradients(gradients[0].numpy())


@kernel("f4(f4)")
def _tanh(argument: Any) -> Any:
    """Lambert's continued fraction to nine terms: within 7e-6, and unlike `math.tanh` it is vectorized."""
    x = min(max(argument, np.float32(-6.3)), np.float32(6.3))
    s = x * x
    odd = (((s + np.float32(990)) * s + np.float32(135135)) * s + np.float32(4729725)) * s
    even = (
        ((np.float32(45) * s + np.float32(13860)) * s + np.float32(945945)) * s + np.float32(16216200)
    ) * s
    return x * (odd + np.float32(34459425)) / (even + np.float32(34459425))


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], i8)")
def _multiply_rows(left: Floats, right: Floats, products: Floats, row_count: int) -> None:
    """Set the first `row_count` rows of `products` to those of `left` @ `right`. Two more may be written."""
    if row_count >= _MIN_BLAS_ROWS or len(right) % 4:
        np.dot(left[:row_count], right, products[:row_count])
        return
    for row in range(0, row_count, 3):
        a, b, c = products[row], products[row + 1], products[row + 2]
        for column in range(len(a)):
            a[column] = b[column] = c[column] = 0
        for k in range(0, len(right), 4):
            a0, a1, a2, a3 = left[row, k], left[row, k + 1], left[row, k + 2], left[row, k + 3]
            b0, b1, b2, b3 = (
                left[row + 1, k],
                left[row + 1, k + 1],
                left[row + 1, k + 2],
                left[row + 1, k + 3],
            )
            c0, c1, c2, c3 = (
                left[row + 2, k],
                left[row + 2, k + 1],
                left[row + 2, k + 2],
                left[row + 2, k + 3],
            )
            for column in range(len(a)):
                w0, w1 = right[k, column], right[k + 1, column]
                w2, w3 = right[k + 2, column], right[k + 3, column]
                a[column] += (a0 * w0 + a1 * w1) + (a2 * w2 + a3 * w3)
                b[column] += (b0 * w0 + b1 * w1) + (b2 * w2 + b3 * w3)
                c[column] += (c0 * w0 + c1 * w1) + (c2 * w2 + c3 * w3)


@kernel(f"i8(f4[:, :, ::1], i8, {_NODES_TYPE}, i8, i4[::1])")
def _find_children(windows: Floats, level: int, nodes: _Nodes, node_count: int, leaves: Ints) -> int:
    """Move each of `leaves` to its child for the input at `level`, adding missing nodes. Return the count."""
    table, parents, inputs, _, _ = nodes
    for row in range(len(windows)):
        key = int(leaves[row])
        for feature in range(inputs.shape[1]):
            key = (key ^ (key >> 32)) * _HASH_MULTIPLIER + int(windows[row, level, feature] * 65536)
        position = (key * _HASH_MULTIPLIER) >> 32
        is_match, node = False, 0
        while not is_match:
            position = (position + 1) & (len(table) - 1)
            node = table[position]
            if node == 0:
                node = table[position] = node_count
                parents[node] = leaves[row]
                for feature in range(inputs.shape[1]):
                    inputs[node, feature] = windows[row, level, feature]
                node_count += 1
                break
            is_match = parents[node] == leaves[row]
            for feature in range(inputs.shape[1]):
                is_match &= inputs[node, feature] == windows[row, level, feature]
        leaves[row] = node
    return node_count


@kernel(f"i8(f4[:, :, ::1], {_WEIGHTS_TYPE}, {_NODES_TYPE}, i8, i4[::1], i8[::1])")
def _insert_windows(
    windows: Floats, weights: _Weights, nodes: _Nodes, node_count: int, leaves: Ints, level_starts: Ints
) -> int:
    """Add the prefixes of `windows`. Set `leaves` and each level's first new node, and return the count."""
    input_weights, recurrent_weights, input_bias, recurrent_bias = weights
    _, parents, inputs, states, gates = nodes
    size, half = states.shape[1], np.float32(0.5)
    previous = np.zeros((len(windows) + 2, size), np.float32)
    products = np.empty((len(windows) + 2, 3 * size), np.float32)
    sums = np.empty(3 * size, np.float32)
    candidate_sums, candidate_bias = sums[2 * size :], recurrent_bias[2 * size :]
    for level in range(windows.shape[1]):
        first = level_starts[level] = node_count
        node_count = _find_children(windows, level, nodes, node_count, leaves)
        new_count = node_count - first
        for row in range(new_count):
            parent_state = states[parents[first + row]]
            for unit in range(size):
                previous[row, unit] = parent_state[unit]
        if new_count:
            _multiply_rows(previous, recurrent_weights, products, new_count)
        for row in range(new_count):
            product, gate, state = products[row], gates[min(first + row, len(gates) - 1)], states[first + row]
            reset, update, candidate, recurrent = gate, gate[size:], gate[2 * size :], gate[3 * size :]
            for unit in range(3 * size):
                sums[unit] = input_bias[unit]
            for feature in range(inputs.shape[1]):
                value = inputs[first + row, feature]
                if value:
                    for unit in range(3 * size):
                        sums[unit] += value * input_weights[feature, unit]
            for unit in range(2 * size):
                gate[unit] = half + half * _tanh(half * (sums[unit] + product[unit] + recurrent_bias[unit]))
            candidate_product = product[2 * size :]
            for unit in range(size):
                recurrent[unit] = candidate_product[unit] + candidate_bias[unit]
            for unit in range(size):
                candidate[unit] = _tanh(candidate_sums[unit] + reset[unit] * recurrent[unit])
            for unit in range(size):
                state[unit] = candidate[unit] + update[unit] * (previous[row, unit] - candidate[unit])
    level_starts[-1] = node_count
    return node_count


@kernel(f"void(f4[:, ::1], f4[:, ::1], {_NODES_TYPE}, i4[::1], i8[::1])")
def _backpropagate(
    final_gradients: Floats, recurrent_weights: Floats, nodes: _Nodes, leaves: Ints, level_starts: Ints
) -> None:
    """Replace each node's gates by the gradients of the sums in r and z, of W_hn h, and of the sum in n."""
    _, parents, _, states, gates = nodes
    size, one = states.shape[1], np.float32(1)
    gradients, products = np.zeros_like(final_gradients), np.empty_like(final_gradients)
    carried, sums = np.empty_like(final_gradients), np.empty((len(leaves), 3 * size), np.float32)
    for row in range(len(leaves)):
        gradients[leaves[row] - level_starts[-2]] += final_gradients[row]
    for level in range(len(level_starts) - 2, -1, -1):
        first, count = level_starts[level], level_starts[level + 1] - level_starts[level]
        for row in range(count):
            gate, previous, gradient = gates[first + row], states[parents[first + row]], gradients[row]
            reset, update, candidate, recurrent = gate, gate[size:], gate[2 * size :], gate[3 * size :]
            by_reset, by_update, by_recurrent = sums[row], sums[row, size:], sums[row, 2 * size :]
            for unit in range(size):
                carried[row, unit] = gradient[unit] * update[unit]
                gradient[unit] -= carried[row, unit]
            for unit in range(size):
                by_update[unit] = gradient[unit] * update[unit] * (previous[unit] - candidate[unit])
            for unit in range(size):
                gradient[unit] *= one - candidate[unit] * candidate[unit]
                by_recurrent[unit] = gradient[unit] * reset[unit]
            for unit in range(size):
                by_reset[unit] = by_recurrent[unit] * recurrent[unit] * (one - reset[unit])
            for unit in range(3 * size):
                gate[unit] = sums[row, unit]
            for unit in range(size):
                recurrent[unit], gradient[unit] = gradient[unit], 0
        if level:
            np.dot(sums[:count], recurrent_weights, products[:count])
            for row in range(count):
                gradient = gradients[parents[first + row] - level_starts[level - 1]]
                for unit in range(size):
                    gradient[unit] += products[row, unit] + carried[row, unit]
