"""A graph's twin for GPUs, whose convolutions work in float16. Filters, keys, draws and sums stay float32."""

import onnx
from onnx import NodeProto, TensorProto, helper

_CONVOLUTIONS = ("Conv", "ConvTranspose")
# With so many data inputs, these may stand between two convolutions.
_BETWEEN = {"Add": 2, "Mul": 2, "LeakyRelu": 1, "AveragePool": 1, "Resize": 1}
# A narrower convolution works on the image itself, whose values need all their digits.
_LEAST_CHANNELS, _LEAST_SHARED_BYTES = 16, 1024


def float16_twin(name: str, content: bytes) -> bytes:
    """Its weights are external data, which lie within `content`, the file called `name`."""
    model = onnx.load_from_string(content)
    graph, nodes, narrowed = model.graph, list[NodeProto](), set[str]()
    chosen = _chosen(graph)

    def cast(source: str, target: str, to: int) -> None:
        nodes.append(helper.make_node("Cast", [source], [target], to=to))

    for node in graph.node:
        if node.output[0] not in chosen:
            nodes.append(node)
            continue
        for place, value in enumerate(node.input[: _BETWEEN.get(node.op_type)]):
            if value not in narrowed:
                cast(value, f"{value}.16", TensorProto.FLOAT16)
                narrowed.add(value)
            node.input[place] += ".16"
        narrowed.add(result := node.output[0])
        node.output[0] += ".16"
        nodes.append(node)
        cast(node.output[0], result, TensorProto.FLOAT)

    used = {*(value for node in nodes for value in node.input), *(one.name for one in graph.output)}
    graph.ClearField("node")
    graph.node.extend(node for node in nodes if used.intersection(node.output))
    for stored in graph.initializer:
        if len(stored.raw_data) >= _LEAST_SHARED_BYTES:
            onnx.external_data_helper.set_external_data(
                stored, name, content.index(stored.raw_data), len(stored.raw_data)
            )
            stored.ClearField("raw_data")
    return bytes(model.SerializeToString())


def _chosen(graph: onnx.GraphProto) -> set[str]:
    """The outputs of the wide convolutions, and of what leads from one of them to another."""
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {one.name: one.type.tensor_type.shape.dim for one in values}
    chosen = {
        node.output[0]
        for node in graph.node
        if node.op_type in _CONVOLUTIONS and shapes[node.input[0]][1].dim_value >= _LEAST_CHANNELS
    }
    leading: set[str] = set()
    for node in reversed(graph.node):
        if node.output[0] in chosen or (node.op_type in _BETWEEN and node.output[0] in leading):
            leading.update(node.input)
    for node in graph.node:
        if node.op_type in _BETWEEN and node.output[0] in leading and chosen.intersection(node.input):
            chosen.add(node.output[0])
    return chosen
