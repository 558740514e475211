"""A device that is not the CPU, and yet holds real values. As a GPU does, it refuses operands from the host.

`install` changes torch for good, so it belongs in a process of its own. It says nothing of CUDA's kernels or autocast.
"""

from types import SimpleNamespace
from unittest import mock

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from nextword import machine
from nextword.runs import fitting
from nextword_plugins.kernels import dropout
from nextword_plugins.optimizers import muon

NAME = "second"
aten, Generator = torch.ops.aten, torch.Generator
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # their indices may be on the host
READING = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten._unique2,
    aten.equal,
}  # the host needs these
installed = SimpleNamespace(libraries=[], generators={}, operations=0, waits=0, counting=False)


class MixUp(RuntimeError):
    """What would fail on a GPU, or leave it idle."""


class Remote(torch.Tensor):
    """A tensor on the device. Its `contents` are on the CPU, where only this module may look."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, contents):
        with torch.inference_mode(contents.is_inference()):
            layout = contents.shape, contents.stride(), contents.storage_offset()
            self = cls._make_wrapper_subclass(cls, *layout, dtype=contents.dtype, device=torch.device(NAME, 0))
        self.contents = contents
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **kwargs or {})

    def __repr__(self):
        return f"Remote({self.contents})"

    def __format__(self, style):
        return format(self.contents, style)

    def __reduce_ex__(self, protocol):
        return self.contents.__reduce_ex__(protocol)

    def tolist(self):
        installed.waits += 1
        return self.contents.tolist()

    def data_ptr(self):
        return self.contents.data_ptr()

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.contents = other.contents


class RemoteGenerator(Generator):
    """Draws the CPU's numbers, so that samples can be compared."""

    def __new__(cls, device="cpu"):
        generator = Generator()
        if torch.device(device).type == NAME:
            installed.generators[generator._cdata] = generator  # an operation is handed another Python object
        return generator


def mapped(function, values):
    """With each tensor in these lists, tuples and dicts replaced."""
    if isinstance(values, torch.Tensor):
        return function(values)
    if isinstance(values, dict):
        return {name: mapped(function, value) for name, value in values.items()}
    if isinstance(values, list | tuple):
        return (list if isinstance(values, list) else tuple)([mapped(function, value) for value in values])
    return values


def on_host(values):
    """A single number may join a device's tensors."""
    found = []
    mapped(found.append, values)
    return any(each.is_cpu and each.dim() for each in found)


def makes_the_host_wait(operation, args, kwargs):
    """As CUDA does: for a value, for a shape that depends on values, and for a copy unless it is `non_blocking`."""
    kind = operation.overloadpacket
    if kind is aten._to_copy:
        crossing = kwargs.get("device") is not None and (kwargs["device"].type == "cpu") != args[0].is_cpu
        return crossing and not (kwargs.get("non_blocking") and args[0].is_cpu)
    if kind is aten.copy_:
        return args[0].is_cpu != args[1].is_cpu and not (args[1].is_cpu and any(args[2:]))
    return kind in READING or (kind in INDEXING and any(i is not None and i.dtype == torch.bool for i in args[1]))


def refuse_float64(tensor):
    if tensor.dtype == torch.float64 and NAME in machine.WITHOUT_FLOAT64:
        raise MixUp("this device has no float64, as Apple's MPS has none")


def imitate(kind):
    """From now on, the device is like "CUDA" or like "MPS"."""
    machine.WITHOUT_FLOAT64.discard(NAME)
    if kind == "MPS":
        machine.WITHOUT_FLOAT64.add(NAME)


def compute(operation, *args, **kwargs):
    installed.operations += 1
    if operation.overloadpacket is aten.to:  # inference mode hands it over whole
        return operation._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    if operation.overloadpacket in INDEXING:
        mixed = args[0].is_cpu or on_host(args[2:])
    else:
        mixed = operation.overloadpacket not in COPIES and on_host((args, kwargs))
    if mixed or (kwargs.get("generator") and kwargs["generator"]._cdata not in installed.generators):
        raise MixUp(f"{operation} has operands on both the device and the host")

    installed.waits += makes_the_host_wait(operation, args, kwargs)
    leaving = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    given = {}  # what is changed in place must come back as the same object

    def unwrap(tensor):
        contents = tensor.contents if isinstance(tensor, Remote) else tensor
        given[id(contents)] = tensor
        return contents

    plain, options = mapped(unwrap, (args, kwargs))
    result = operation(*plain, **options)
    if not leaving:
        mapped(refuse_float64, result)
    if not operation._schema.is_mutable:
        return result if leaving else mapped(Remote, result)
    for tensor in given.values():
        if isinstance(tensor, Remote) and tensor.shape != tensor.contents.shape:
            tensor.data = Remote(tensor.contents)
    return mapped(lambda each: given[id(each)] if id(each) in given else Remote(each), result)


def copy_from(source, target, non_blocking=False):
    """`torch.tensor(..., device=...)` comes this way."""
    installed.waits += not non_blocking
    if not target.is_cpu:
        refuse_float64(target)
    getattr(target, "contents", target).copy_(getattr(source, "contents", source))
    return target


class Across(torch.autograd.Function):
    """To the host or back, where that is only this module's way of computing, and so no wait."""

    @staticmethod
    def forward(ctx, x):
        return x.contents.clone() if isinstance(x, Remote) else Remote(x.clone())

    backward = forward


def recurrent(operation):
    """Computed on the host, with cuDNN's rule that only training mode has a gradient."""

    def run(x, state, weights, biases, layers, rate, training, *rest):
        if on_host((x, state, weights)):
            raise MixUp(f"{operation} has operands on both the device and the host")
        moved = mapped(Across.apply, (x, state, weights))
        outputs = operation(*moved, biases, layers, rate, training, *rest)
        if outputs[0].requires_grad and torch.backends.cudnn.enabled and not training:
            outputs[0].register_hook(refuse_backward)
        return tuple(map(Across.apply, outputs))

    return run


def refuse_backward(gradient):
    raise MixUp("cuDNN differentiates a recurrent layer only in training mode")


def refuse_the_host(module, args):
    """A new model may set itself up before it is moved."""
    if not module.training and not installed.counting and on_host(args):
        raise MixUp(f"{type(module).__name__} was left on the host")


def on_the_host(count):
    """`fit` counts FLOPs before the model is moved."""

    def counted(*arguments):
        with mock.patch.object(installed, "counting", True):
            return count(*arguments)

    return counted


def install():
    """From now on, `--device second` works, and every one-process Trainer uses it."""
    torch.set_num_threads(1)
    _setup_privateuseone_for_python_backend(NAME)
    torch.autograd.set_multithreading_enabled(False)  # the engine has no thread for such a device
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # a parameter cannot change its class in place
    torch.Generator = RemoteGenerator

    kernels = torch.library.Library("aten", "IMPL")
    installed.libraries.append(kernels)  # they last as long as this object
    for operation in aten.empty.memory_format, aten.empty_strided.default:
        kernels.impl(operation, lambda *args, op=operation, **kwargs: compute(op, *args, **kwargs), "PrivateUse1")
    kernels.impl("_copy_from", copy_from, "PrivateUse1")
    for name in "lstm", "gru", "rnn_tanh", "rnn_relu":
        kernels.impl(f"{name}.input", recurrent(getattr(aten, name).input), "AutogradPrivateUse1")

    SingleDeviceStrategy.root_device = property(lambda _: torch.device(NAME, 0))
    CPUAccelerator.setup_device = lambda *_: None
    torch.nn.modules.module.register_module_forward_pre_hook(refuse_the_host)
    fitting.flops_per_token = on_the_host(fitting.flops_per_token)
    muon.has_bfloat16 = lambda _: machine.has_bfloat16(torch.device("cpu"))  # so that it rounds alike
    # With the CPU's masks, training too can be compared.
    dropout.F = SimpleNamespace(
        dropout=lambda x, rate: x * dropout.dropout(torch.ones(x.shape), rate).to(x, non_blocking=True)
    )
