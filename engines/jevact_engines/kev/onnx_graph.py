"""The backbone as an ONNX graph over packed rows: `torch_runtime`'s pass, operator for operator."""

from functools import partial, reduce
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5TextRotaryEmbedding

from jevact_engines.kev.checkpoint import Checkpoint

Precision = Literal["fp32", "int8"]

_OPSETS = {"": 23, "com.microsoft": 1}
_IR_VERSION = 11
_CONTRIBUTED = {"LinearAttention", "MatMulNBits", "QuickGelu"}
# ONNX Runtime maps a tensor into memory only from an offset that is a multiple of the page size.
_ALIGNMENT = 4096
_INT8_BLOCK = 128
_L2_EPSILON = 1e-6


def write_graph(checkpoint: Checkpoint, path: Path, precision: Precision) -> None:
    data = path.with_name(f"{path.name}.data")
    with data.open("wb") as file:
        graph = _Graph(file, data.name)
        _Backbone(graph, checkpoint, precision).build()
    onnx.save(graph.model(), path)


class _Graph:
    """Nodes under generated names. Large constants go straight to the data file and are not kept in memory."""

    def __init__(self, data: BinaryIO, data_name: str) -> None:
        self._data, self._data_name = data, data_name
        self._proto = helper.make_graph([], "kev", [], [])

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        return helper.make_model(self._proto, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="jevact")

    def input(self, name: str, kind: int, *shape: int | str) -> str:
        self._proto.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str) -> None:
        self._proto.node.append(helper.make_node("Identity", [value], [name]))
        self._proto.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        name = f"c{len(self._proto.initializer)}"
        if array.nbytes < _ALIGNMENT:
            self._proto.initializer.append(numpy_helper.from_array(array, name))
            return name
        self._data.write(bytes(-self._data.tell() % _ALIGNMENT))
        tensor = self._proto.initializer.add(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        for key, entry in {"location": self._data_name, "offset": self._data.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._data.write(np.ascontiguousarray(array).view(np.uint8).data)
        return name

    def ops(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        """An input is a value's name or a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [f"{kind}{len(self._proto.node)}.{index}" for index in range(count)]
        domain = "com.microsoft" if kind in _CONTRIBUTED else None
        self._proto.node.append(helper.make_node(kind, names, outputs, outputs[0], domain=domain, **attributes))
        return outputs

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]


class _Backbone:
    def __init__(self, graph: _Graph, checkpoint: Checkpoint, precision: Precision) -> None:
        self._op = graph
        self._config: Any = checkpoint.config
        self._precision = precision
        self._unread = checkpoint.weights()
        self._waiting: dict[str, torch.Tensor] = {}
        self._frequencies = Qwen3_5TextRotaryEmbedding(checkpoint.config).inv_freq.numpy()

    def build(self) -> None:
        op = self._op
        for name in ("tokens", "positions", "ungrid"):
            op.input(name, TensorProto.INT64, "new")
        op.input("visible", TensorProto.BOOL, "new", "new")
        op.input("read", TensorProto.INT64, "read")
        op.input("grid", TensorProto.INT64, "rows", "steps")
        op.input("taps", TensorProto.INT64, self._config.linear_conv_kernel_dim, "rows", "steps")
        hidden = op("Cast", op("Gather", self._embeddings(), "tokens"), to=TensorProto.FLOAT)
        for index, kind in enumerate(self._config.layer_types):
            last = index == len(self._config.layer_types) - 1
            normed = self._norm(hidden, f"layers.{index}.input_layernorm")
            mixer = self._attend if kind == "full_attention" else self._recur
            hidden = op("Add", self._wanted(hidden, last), mixer(index, normed, last))
            hidden = op("Add", hidden, self._mlp(index, self._norm(hidden, f"layers.{index}.post_attention_layernorm")))
        op.output("hidden", self._norm(hidden, "norm"))

    def _wanted(self, value: str, last: bool) -> str:
        return self._op("Gather", value, "read") if last else value

    def _mlp(self, index: int, hidden: str) -> str:
        gate, up = (self._linear(hidden, f"layers.{index}.mlp.{name}_proj") for name in ("gate", "up"))
        return self._linear(self._op("Mul", self._silu(gate), up), f"layers.{index}.mlp.down_proj")

    def _recur(self, index: int, hidden: str, last: bool) -> str:
        op, config, net = self._op, self._config, f"layers.{index}.linear_attn"
        heads, key_width = config.linear_num_value_heads, config.linear_key_head_dim
        value_width, keys = config.linear_value_head_dim, config.linear_num_key_heads * key_width
        widths = [keys, keys, heads * value_width]
        query, key, value = op.ops(3, "Split", self._convolve(index, hidden, sum(widths)), widths, axis=-1)
        # These two steer the recurrence, where an error grows, and they are tiny: they stay in fp32.
        a, b = (op("MatMul", hidden, self._weight(f"{net}.in_proj_{name}.weight").T) for name in "ab")
        steps = op("Softplus", op("Add", a, self._weight(f"{net}.dt_bias")))
        decay = op("Mul", steps, -np.exp(self._weight(f"{net}.A_log")))
        past = op.input(f"past.{index}.recurrent", TensorProto.FLOAT, 1, heads, key_width, value_width)
        output, state = op.ops(
            2,
            "LinearAttention",
            self._unit_heads(query),
            self._unit_heads(key),
            value,
            op("Expand", past, op("Concat", op("Shape", "grid", end=1), [1, 1, 1], axis=0)),
            op("Gather", decay, "grid"),
            op("Gather", op("Sigmoid", b), "grid"),
            q_num_heads=heads,
            kv_num_heads=heads,
            update_rule="gated_delta",
            scale=key_width**-0.5,
        )
        op.output(f"present.{index}.recurrent", op("Gather", state, [0]))
        output = op("Gather", op("Reshape", output, [-1, heads, value_width]), "ungrid")
        # The fused GatedRMSNorm is some twenty times slower on the CPU, as is the fused convolution.
        output = op("RMSNormalization", output, self._weight(f"{net}.norm.weight"), epsilon=config.rms_norm_eps)
        gated = op("Mul", op("Reshape", output, [0, -1]), self._silu(self._linear(hidden, f"{net}.in_proj_z")))
        return self._linear(self._wanted(gated, last), f"{net}.out_proj")

    def _convolve(self, index: int, hidden: str, channels: int) -> str:
        op, net = self._op, f"layers.{index}.linear_attn"
        weights = self._weight(f"{net}.conv1d.weight")[:, 0].T
        carried = op.input(f"past.{index}.conv", TensorProto.FLOAT, len(weights) - 1, channels)
        inputs = op("Concat", carried, self._linear(hidden, f"{net}.in_proj_qkv"), axis=0)
        op.output(f"present.{index}.conv", op("Gather", inputs, np.arange(1 - len(weights), 0)))
        terms = [op("Mul", op("Gather", inputs, op("Gather", "taps", tap)), w) for tap, w in enumerate(weights)]
        # Sum runs on one thread.
        return self._silu(reduce(partial(op, "Add"), terms))

    def _unit_heads(self, value: str) -> str:
        """Each head scaled to unit length, which is an RMS norm but for a factor, and repeated for the value heads."""
        op, config = self._op, self._config
        width, heads = config.linear_key_head_dim, config.linear_num_key_heads
        scale = np.full(width, width**-0.5, np.float32)
        value = op("RMSNormalization", op("Reshape", value, [0, 0, heads, width]), scale, epsilon=_L2_EPSILON / width)
        if (shared := config.linear_num_value_heads // heads) > 1:
            value = op("Gather", value, np.arange(heads).repeat(shared), axis=2)
        return op("Reshape", value, [0, 0, -1])

    def _attend(self, index: int, hidden: str, last: bool) -> str:
        op, config, attention = self._op, self._config, f"layers.{index}.self_attn"
        width = config.head_dim
        doubled = op("Reshape", self._linear(self._wanted(hidden, last), f"{attention}.q_proj"), [0, -1, 2 * width])
        query, gate = op.ops(2, "Split", doubled, axis=-1, num_outputs=2)
        key, value = (op("Reshape", self._linear(hidden, f"{attention}.{n}_proj"), [0, -1, width]) for n in "kv")
        query = self._rotate(self._norm(query, f"{attention}.q_norm"), self._wanted("positions", last))
        new = {"key": self._rotate(self._norm(key, f"{attention}.k_norm"), "positions"), "value": self._by_head(value)}
        whole = []
        for name, tensor in new.items():
            past = op.input(f"past.{index}.{name}", TensorProto.FLOAT, 1, config.num_key_value_heads, "past", width)
            op.output(f"present.{index}.{name}", tensor)
            whole.append(op("Concat", past, tensor, axis=2))
        padding = op("Concat", [0], op("Shape", past, start=2, end=3), [0, 0], axis=0)
        mask = op("Pad", op("Where", self._wanted("visible", last), 0.0, float(np.finfo(np.float32).min)), padding)
        output = op("Transpose", op("Squeeze", op("Attention", query, *whole, mask), [0]), perm=[1, 0, 2])
        return self._linear(op("Reshape", op("Mul", output, op("Sigmoid", gate)), [0, -1]), f"{attention}.o_proj")

    def _by_head(self, value: str) -> str:
        return self._op("Unsqueeze", self._op("Transpose", value, perm=[1, 0, 2]), [0])

    def _rotate(self, value: str, positions: str) -> str:
        op = self._op
        angles = op("Mul", op("Reshape", op("Cast", positions, to=TensorProto.FLOAT), [1, -1, 1]), self._frequencies)
        cos, sin = op("Cos", angles), op("Sin", angles)
        return op("RotaryEmbedding", self._by_head(value), cos, sin, rotary_embedding_dim=2 * len(self._frequencies))

    def _silu(self, value: str) -> str:
        return self._op("QuickGelu", value, alpha=1.0)

    def _norm(self, value: str, module: str) -> str:
        return self._op(
            "RMSNormalization", value, 1 + self._weight(f"{module}.weight"), epsilon=self._config.rms_norm_eps
        )

    def _linear(self, value: str, module: str) -> str:
        weight = self._weight(f"{module}.weight")
        if self._precision == "fp32":
            return self._op("MatMul", value, weight.T)
        # Inputs are scaled token by token, so an answer does not depend on where the cache cut the state.
        outputs, inputs = weight.shape
        blocks = np.pad(weight, ((0, 0), (0, -inputs % _INT8_BLOCK))).reshape(outputs, -1, _INT8_BLOCK)
        scales = np.maximum(np.abs(blocks).max(-1) / 127, np.finfo(np.float32).tiny)
        levels = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        return self._op(
            "MatMulNBits", value, levels, scales, K=inputs, N=outputs, bits=8, block_size=_INT8_BLOCK, accuracy_level=4
        )

    def _embeddings(self) -> NDArray[Any]:
        """In bfloat16 if that is how they are stored: half the size, and no loss."""
        table = self._tensor("embed_tokens.weight")
        if table.dtype != torch.bfloat16:
            return table.float().numpy()
        return table.view(torch.int16).numpy().view(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))

    def _weight(self, name: str) -> NDArray[np.float32]:
        return self._tensor(name).float().numpy()

    def _tensor(self, name: str) -> torch.Tensor:
        """Weights arrive layer by layer, as they are needed, so few are ever waiting."""
        while name not in self._waiting:
            self._waiting.update([next(self._unread)])
        return self._waiting.pop(name)
