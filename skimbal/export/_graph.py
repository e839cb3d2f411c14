"""A graph under construction, and the nodes that Torch cannot trace: trees and labels."""

import hashlib

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.base import BaseEstimator
from torch import Tensor

from skimbal._members import Forest

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"
#: The size of the largest ONNX file.
MOST_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_NETWORKS = "skimbal.networks"
_VERSIONS = {ML: 3, MICROSOFT: 1, _NETWORKS: 1}
# Users' columns may have any name, so ours start with one that they will not have.
_OWN = "skimbal::"
#: The raw rows, with which Torch's trace begins.
RAW = f"{_OWN}raw"


class Graph:
    """A graph under construction."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.metadata: dict[str, str] = {}
        #: The pretrained networks, each with the names of its weights.
        self.networks: dict[str, tuple[onnx.FunctionProto, list[str]]] = {}

    def add(
        self,
        operator: str,
        *inputs: str | NDArray,
        output: str = "",
        n_outputs: int = 1,
        domain: str | None = None,
        **attributes: object,
    ) -> str:
        """Add a node, whose inputs are names or constants, and return its first output's name."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                value = value.astype(object) if value.dtype.kind in "UT" else value
                self.constants.append(
                    numpy_helper.from_array(value, f"{_OWN}c{len(self.constants)}")
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = output or f"{_OWN}n{len(self.nodes)}"
        outputs = [output, *(f"{output}.{i}" for i in range(1, n_outputs))]
        self.nodes.append(helper.make_node(operator, names, outputs, domain=domain))
        self.nodes[-1].attribute.extend(helper.make_attribute(*own) for own in attributes.items())
        return output

    def add_input(self, name: str, kind: int, *shape: int | str) -> str:
        """Add an input with any number of rows, and return its name."""
        if any(own.name == name for own in self.inputs):
            raise ValueError(f"Column {name!r} has the name of another input. Rename it and refit.")
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["n", *shape]))
        return name

    def add_network(self, name: str, traced: onnx.ModelProto) -> None:
        """Add a network to ``call``. Weights that another one has too are stored only once."""
        own, weights = traced.graph, []
        inputs = [value.name for value in (*own.input, *own.initializer)]
        for weight in own.initializer:
            weight.ClearField("metadata_props")
            weight.ClearField("name")
            weight.name = _OWN + hashlib.sha256(weight.SerializeToString()).hexdigest()
            weights.append(weight.name)
            if all(known.name != weight.name for known in self.constants):
                self.constants.append(weight)
        function = helper.make_function(
            _NETWORKS, name, inputs, [own.output[0].name], own.node, traced.opset_import
        )
        self.networks[name] = function, weights

    def call(self, network: str, *inputs: str) -> str:
        """Add a use of a network, and return its output's name."""
        return self.add(network, *inputs, *self.networks[network][1], domain=_NETWORKS)

    def add_trace(self, traced: onnx.ModelProto, forests: list[Forest]) -> None:
        """Add what Torch traced, with ONNX's own trees where it left a place for a forest."""
        own = onnx.compose.add_prefix_graph(traced.graph, _OWN)
        self.constants += own.initializer
        by_number = {forest.number: forest for forest in forests}
        for node in own.node:
            if node.op_type != "Forest":
                self.nodes.append(node)
                continue
            place = {setting.name: setting.i for setting in node.attribute}
            trees = _tree_attributes(by_number[place["forest"]], place["attribute"])
            self.add(
                "TreeEnsembleRegressor", node.input[0], output=node.output[0], domain=ML, **trees
            )

    def add_outputs(
        self, step: BaseEstimator, names: list[str], examples: tuple[Tensor, ...]
    ) -> None:
        """Name the traced outputs, and turn class numbers into labels."""
        names = [f"{_OWN}{name}" for name in names]
        if len(names) > 1:
            self._add_labels(step, names[0], examples[0], *names[3:])
        name = "probabilities" if hasattr(step, "predict_proba") else "scores"
        name, place = ("features", 0) if len(names) == 1 else (name, 1)
        self.add("Cast", names[place], to=TensorProto.FLOAT, output=name)
        self._output(name, np.dtype(np.float32), examples[place])
        if len(names) > 2:
            if any(own.name == "novelty" for own in self.inputs):
                raise ValueError("Column 'novelty' has the name of an output. Rename it and refit.")
            share = self.add("Sub", np.array(1.0), self.add("Exp", self.add("Neg", names[2])))
            self.add("Cast", share, to=TensorProto.FLOAT, output="novelty")
            self._output("novelty", np.dtype(np.float32), examples[2])

    def _add_labels(
        self, step: BaseEstimator, codes: str, example: Tensor, is_rejected: str | None = None
    ) -> None:
        classes = [_portable(c) for c in getattr(step, "attribute_classes_", [step.classes_])]
        if len({own.dtype.kind == "U" for own in classes}) > 1:
            classes = [own.astype(str) for own in classes]
        places = self.add("Add", codes, np.cumsum([0, *map(len, classes[:-1])]))
        labels = np.concatenate(classes)
        if is_rejected is not None:
            is_rejected = self.add("Reshape", is_rejected, np.array([-1, 1][: example.ndim]))
            places = self.add("Where", is_rejected, np.array(len(labels)), places)
            labels = np.append(labels, step.reject["label"])
        self.add("Gather", labels, places, output="label")
        self._output(
            "label", np.dtype(object) if labels.dtype.kind == "U" else labels.dtype, example
        )

    def _output(self, name: str, dtype: np.dtype, example: Tensor) -> None:
        kind = helper.np_dtype_to_tensor_dtype(dtype)
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["n", *example.shape[1:]]))

    def to_model(self, traced: onnx.ModelProto) -> onnx.ModelProto:
        """Return the finished model."""
        if sum(constant.ByteSize() for constant in self.constants) > MOST_BYTES:
            raise ValueError("The model cannot be exported: an ONNX file holds at most 2 GB.")
        graph = helper.make_graph(self.nodes, "skimbal", self.inputs, self.outputs, self.constants)
        used = {node.domain for node in self.nodes}
        sets = [own for own in traced.opset_import if own.domain != "skimbal"]
        sets += [helper.make_opsetid(*own) for own in _VERSIONS.items() if own[0] in used]
        functions = [*traced.functions, *(function for function, _ in self.networks.values())]
        model = helper.make_model(
            graph, opset_imports=sets, ir_version=traced.ir_version, functions=functions
        )
        helper.set_model_props(model, self.metadata)
        return model


def _portable(classes: NDArray) -> NDArray:
    return np.array(classes.tolist())


def _tree_attributes(forest: Forest, attribute: int) -> dict:
    ends = np.r_[forest.roots.flatten(), len(forest.nodes)]
    n_trees, n_classes = forest.roots.shape[1], forest.leaves.shape[1]
    ends = ends[attribute * n_trees : (attribute + 1) * n_trees + 1]
    numbers, trees = np.arange(ends[0], ends[-1]), np.repeat(np.arange(n_trees), np.diff(ends))
    features, targets = forest.nodes.numpy()[numbers].T
    ids, is_leaf = numbers - ends[trees], features < 0
    leaves = forest.leaves.numpy()[targets[is_leaf]]
    leaf, target = np.nonzero(leaves)
    attributes = {
        "nodes_treeids": trees,
        "nodes_nodeids": ids,
        "nodes_featureids": np.maximum(features, 0),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_values": forest.thresholds.numpy()[numbers],
        "nodes_truenodeids": np.where(is_leaf, 0, targets - ends[trees]),
        "nodes_falsenodeids": np.where(is_leaf, 0, targets - ends[trees] + 1),
        "target_treeids": trees[is_leaf][leaf],
        "target_nodeids": ids[is_leaf][leaf],
        "target_ids": target,
        "target_weights": leaves[leaf, target],
    }
    lists = {name: values.tolist() for name, values in attributes.items()}
    return {**lists, "n_targets": n_classes, "aggregate_function": "AVERAGE"}
