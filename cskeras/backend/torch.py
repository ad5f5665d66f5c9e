"""The PyTorch backend, which runs eagerly: `torch.compile` would need a C++ compiler."""

from collections.abc import Callable
from typing import Any

import keras
import torch

from cskeras.backend.base import Accelerator, Backend, TensorFunction, Variables
from cskeras.backend.compat import get_stored_value
from cskeras.types import Array, Tensor


class TorchBackend(Backend):
    name = "torch"
    uses_xla = False
    max_thread_count = 2  # each calling thread starts a full OpenMP team

    def list_accelerators(self) -> list[Accelerator]:
        device = keras.ops.zeros(()).device  # Keras chooses among MPS, CUDA, XPU, XLA and the CPU
        if device.type == "cuda":
            capability, _ = torch.cuda.get_device_capability(device)
            return [Accelerator(torch.cuda.get_device_name(device), capability)]
        name = "TPU" if device.type == "xla" else device.type.upper()
        return [] if device.type in ("cpu", "meta") else [Accelerator(name, 0)]

    def get_gpu_install_advice(self) -> str | None:
        advice = "Install a CUDA build of PyTorch that the driver supports."
        return None if torch.cuda.is_available() else advice

    def uses_onednn(self) -> bool:
        return not self.list_accelerators()

    def apply_dense(self, layer: keras.layers.Dense, inputs: Tensor) -> Tensor:
        is_float32 = layer.compute_dtype == layer.variable_dtype == "float32"
        if not (is_float32 and inputs.is_cpu and inputs.dtype == torch.float32):
            return layer(inputs)
        # A 1×1 convolution runs in oneDNN, which adds the bias and is faster than MKL on AMD CPUs.
        kernel = layer.kernel.value.T[..., None, None]
        bias = layer.bias.value if layer.use_bias else None
        maps = inputs.reshape(len(inputs), -1, 1, inputs.shape[-1]).permute(0, 3, 1, 2)
        outputs = torch.nn.functional.conv2d(maps, kernel, bias).permute(0, 2, 3, 1)
        return outputs.reshape(*inputs.shape[:-1], -1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        mask = bias.to(query.dtype).contiguous()[None]
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask)

    def map_rematerialized(
        self, function: TensorFunction, groups: Tensor, weights: Variables
    ) -> Tensor:
        weights = [weight.value for weight in weights]

        # `keras.remat` keeps a graph whose nodes fragment the heap.
        class Map(torch.autograd.Function):
            @staticmethod
            def forward(context: Any, inputs: Tensor, *_: Tensor) -> Tensor:
                context.save_for_backward(inputs)
                return torch.stack([function(group) for group in inputs])

            @staticmethod
            def backward(context: Any, upstream: Tensor) -> tuple[Tensor, ...]:
                (inputs,) = context.saved_tensors
                input_gradient, *totals = map(torch.zeros_like, (inputs, *weights))
                for index in range(len(inputs)):
                    group = inputs[index].detach().requires_grad_()
                    with torch.enable_grad():
                        output = function(group)
                    gradients = torch.autograd.grad(
                        output, (group, *weights), upstream[index], materialize_grads=True
                    )
                    for total, gradient in zip(
                        (input_gradient[index], *totals), gradients, strict=True
                    ):
                        total.add_(gradient)
                return input_gradient, *totals

        return Map.apply(groups, *weights)

    def compile_inference(
        self, function: Callable[..., Tensor], variables: Variables
    ) -> Callable[..., Array]:
        return self.compile_for_any_size(function)

    def compile_for_any_size(self, function: Callable[..., Tensor]) -> Callable[..., Any]:
        @torch.no_grad()
        def run_eagerly(*inputs: Array) -> Any:
            return keras.tree.map_structure(_to_array, function(*map(_to_tensor, inputs)))

        return run_eagerly

    def watch_variables(self, variables: Variables) -> Callable[[], object]:
        tensors = list(map(get_stored_value, variables))
        return lambda: [object() if t.is_inference() else t._version for t in tensors]


# PyTorch and NumPy share no bfloat16, and Keras would convert through float32.
def _to_tensor(array: Array) -> Tensor:
    if array.dtype.name == "bfloat16":
        return keras.ops.convert_to_tensor(array.view("int16")).view(torch.bfloat16)
    return keras.ops.convert_to_tensor(array)


def _to_array(tensor: Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy(force=True).view("bfloat16")
    return tensor.numpy(force=True)


BACKEND = TorchBackend()
