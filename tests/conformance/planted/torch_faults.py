"""One fault in real torch for each of its checks. A device of "cuda:0" means the pretend GPU."""

import contextlib
import ctypes
import warnings
from types import SimpleNamespace

from planting import (
    Fault,
    after,
    in_new_processes,
    instead,
    on_devices,
    once_gpus_are_hidden,
    returns,
    together,
    too_large,
    unimportable,
)

GPU = "cuda:0"
TO = "torch.Tensor.to"
ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
SCATTER = "torch.nn.parallel.comm.scatter"


def moves_in_place(real, tensor, *args, **kwargs):
    import torch

    torch.utils.swap_tensors(tensor, real(tensor, *args, **kwargs).clone())
    return tensor


def rounds_instead_of_truncating(real, tensor, dtype):
    to_integer = tensor.is_floating_point() and "int" in str(dtype)
    return real(tensor.round() if to_integer else tensor, dtype)


def truncates_to_bfloat16(real, tensor, dtype):
    import torch

    return real((tensor.view(torch.int32) & -65536).view(torch.float32), dtype)


def misreads_int32(real, tensor, axis, index):
    return real(tensor, axis, index.long() * (index.element_size() == 8))


def takes_bytes_as_indices(real, tensor, index):
    return real(tensor, index.long() if "uint8" in str(index.dtype) else index)


def wrong_gradient(result):
    """Return the same values, with a backward pass that is a quarter too large."""
    return result * 1.25 - (result * 0.25).detach()


def without_warnings(real, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return real(*args)


def splits_lists(real, self, inputs, *rest):
    shares, keywords = real(self, inputs, *rest)
    return [(tensors, {**named, "numbers": named["numbers"][:2]}) for tensors, named in shares], keywords


def unusable_after_a_failure():
    failures = []

    def allocate(real, *args, **kwargs):
        failures.append(args)
        result = real(*args, **kwargs)
        failures.pop()
        return result * (not failures)

    return allocate


def moves_the_whole_array(real, tensor, *args, **kwargs):
    return real(tensor._base, *args, **kwargs)[tensor.storage_offset() // len(tensor)]


def ddp_scales_gradients(model):
    model.module.weight.register_hook(lambda gradient: gradient * 2)
    return model


def gloo_for_nccl(real, backend, **options):
    return real("gloo", **options)


def newer_toolkit(patch):
    patch.setattr("torch.version.cuda", "99.0")


def in_16_bits(real, *inputs, **options):
    return real(*(x.half() for x in inputs), **options).float()


def sees_the_future(real, *inputs, is_causal):
    return real(*inputs)


def loses_an_element_on_the_way_back(real, tensor, device):
    moved = real(tensor, device)
    if (tensor.device.type, device) == ("cuda", "cpu"):
        moved[5] = 0
    return moved


def lstm_in(step):
    output = SimpleNamespace(grad_fn=SimpleNamespace(name=lambda: step))
    return returns("torch.nn.LSTM.forward", (output, None))


def by_math(real, torch, backend):
    return real(torch, "MATH")


DROPS_A_ROW = after(SCATTER, lambda chunks: (*chunks[:-1], chunks[-1][:-1]))
LOSES_A_BATCH = after("torch.utils.data.DataLoader.__iter__", lambda batches: iter(list(batches)[:-1]))
SCALED_DDP = after("torch.nn.parallel.DistributedDataParallel", ddp_scales_gradients)
MISCOMPILES = after("torch.compile", lambda compiled: lambda *args: wrong_gradient(compiled(*args)))

ONLY_MATH = instead("conformance.checks.test_libraries_attention._only", by_math)


def extension(extra=0):
    """Replace the compiled extension with Python code that writes `extra` more elements than it is asked to."""

    def combine(device, x, y, out, count):
        x, y = ((ctypes.c_float * count).from_address(address) for address in (x, y))
        for index in range(count + extra):
            (ctypes.c_float * (count + 1)).from_address(out)[index] = 2 * x[index % count] + y[index % count]

    return returns("conformance.support.extensions.built_extension", SimpleNamespace(combine=combine))


FAULTS = {
    "detection.torch-imports": Fault(unimportable("torch"), "import of torch halted"),
    "detection.torch-driver-cuda": Fault(newer_toolkit, "got 99.0"),
    "detection.torch-sees-gpus": Fault(returns("torch.cuda.device_count", 0), "devices: got []", GPU),
    "detection.torch-kernel": Fault(instead("torch.add", lambda real, x, y: x), "got [0.0, 1.0"),
    "detection.torch-hidden-gpus": Fault(
        in_new_processes("import torch; torch.cuda.device_count = lambda: 1"), "got 1, expected 0"
    ),
    "detection.torch-hidden-too-late": Fault(instead("torch.add", once_gpus_are_hidden), "got [0.0, 0.0", GPU),
    "to.tensor-is-reassigned": Fault(instead(TO, moves_in_place), "is x: got True"),
    "to.cuda-is-reassigned": Fault(instead("torch.Tensor.cuda", moves_in_place), "x after x.cuda()", GPU),
    "to.module-moves-in-place": Fault(instead("torch.nn.Module.to", lambda real, self, device: self), "weight"),
    "to.no-op-returns-self": Fault(after(TO, lambda result: result.clone()), "is x: got False"),
    "to.mixed-devices-raise": Fault(
        instead("torch.nn.Conv2d.forward", lambda real, self, x: real(self, x.to(self.weight.device))),
        "expected RuntimeError",
        GPU,
    ),
    "to.round-trip-is-exact": Fault(after(TO, lambda result: result + 0), "a round trip"),
    "to.gradients-cross-a-move": Fault(after(TO, wrong_gradient), "the gradient"),
    "to.pinned-non-blocking": Fault(instead("torch.Tensor.copy_", lambda real, x, *a, **k: x), "wrong elem", GPU),
    "casts.torch-every-pair": Fault(instead(TO, rounds_instead_of_truncating), "tensor(1.5, float16).to(uint8): got 2"),
    "casts.torch-bfloat16": Fault(instead(TO, truncates_to_bfloat16), "to(bfloat16)"),
    "casts.torch-python-numbers": Fault(after("torch.Tensor.item", float), "item()"),
    "casts.torch-class-targets": Fault(too_large("torch.nn.functional.cross_entropy"), "int64"),
    "casts.torch-promotion": Fault(
        instead("torch.Tensor.__eq__", lambda real, a, b: real(a, b.to(a.dtype))), "got [True, True]"
    ),
    "casts.torch-index-types": Fault(instead("torch.Tensor.gather", misreads_int32), "x.gather(0, int32): got [10.0"),
    "casts.torch-masks": Fault(instead("torch.Tensor.__getitem__", takes_bytes_as_indices), "x[uint8]: got [10.0"),
    "casts.torch-half-matmul": Fault(too_large("torch.matmul"), "bfloat16"),
    "casts.torch-autocast": Fault(returns("torch.autocast", contextlib.nullcontext()), "dtype under autocast"),
    "casts.torch-loss-scaling": Fault(
        instead("torch.amp.GradScaler.step", lambda real, self, sgd: (real(self, sgd), sgd.step())), "the weight"
    ),
    "casts.torch-numpy-sharing": Fault(after("torch.Tensor.numpy", lambda array: array.copy()), "[0] = 7"),
    "casts.torch-memoryview": Fault(after("torch.frombuffer", lambda x: x.clone()), "a memoryview"),
    "casts.torch-dlpack": Fault(after("torch.from_dlpack", lambda x: x.clone()), "add_(3)"),
    "parallel.scatter-even": Fault(DROPS_A_ROW, "got [3.0, 2.0]", GPU),
    "parallel.scatter-uneven": Fault(after(SCATTER, lambda chunks: chunks[::-1]), "got [2.0, 3.0]", GPU),
    "parallel.scatter-too-small": Fault(after(SCATTER, lambda c: (c[0], c[0].clone())), "got [1.0, 1.0]", GPU),
    "parallel.scatter-containers": Fault(instead("torch.nn.DataParallel.scatter", splits_lists), "lengths", GPU),
    "parallel.gather-scalars": Fault(instead("torch.nn.DataParallel.gather", without_warnings), "warnings", GPU),
    "parallel.matches-one-device": Fault(
        instead("torch.nn.parallel.comm.reduce_add_coalesced", lambda real, groups, to: real(groups[:1], to)),
        "gradient of 0.weight",
        GPU,
    ),
    "parallel.ddp-gloo": Fault(SCALED_DDP, "rank 0's gradient"),
    "parallel.ddp-nccl-one-rank": Fault(
        SCALED_DDP, "single NCCL rank", substitute=instead("torch.distributed.init_process_group", gloo_for_nccl)
    ),
    "parallel.ddp-nccl": Fault(
        SCALED_DDP,
        "rank 0's gradient",
        substitute=instead(
            "conformance.checks.test_parallel_distributed._expect_two_ranks_agree",
            lambda real, torch, *_: real(torch, "gloo", "cpu", "cpu"),
        ),
    ),
    "libraries.torch-matmul": Fault(instead("torch.matmul", in_16_bits), "torch.matmul, element"),
    "libraries.torch-convolution": Fault(
        instead("torch.nn.functional.conv2d", lambda real, x, w: real(x, w.flip(2))), "conv2d, element"
    ),
    "libraries.torch-fft": Fault(after("torch.fft.fft", lambda x: x.conj().resolve_conj()), "fft, element"),
    "libraries.torch-solver": Fault(instead("torch.linalg.solve", lambda real, a, b: real(a.T, b)), "solve, el"),
    "libraries.torch-rnn": Fault(after("torch.nn.LSTM.forward", lambda r: (wrong_gradient(r[0]), r[1])), "gradient"),
    "libraries.torch-rnn-in-cudnn": Fault(
        lstm_in("StackBackward0"), "got StackBackward0", substitute=lstm_in("CudnnRnnBackward0")
    ),
    "libraries.torch-sparse": Fault(too_large("torch.mm"), "torch.mm(sparse, dense), element"),
    "libraries.torch-random": Fault(after("torch.randn", lambda drawn: drawn * 0.9), "the variance of torch.randn"),
    "libraries.torch-runtime-kernel": Fault(after("torch.special.erfcx", lambda x: x.half().float()), "erfcx, element"),
    "libraries.torch-outer-bmm": Fault(instead("torch.bmm", in_16_bits), "(B, 1, N), element"),
    "libraries.torch-attention-math": Fault(instead(ATTENTION, in_16_bits), "attention by MATH"),
    "libraries.torch-attention-flash": Fault(instead(ATTENTION, sees_the_future), "in bfloat16, element"),
    "libraries.torch-attention-efficient": Fault(
        after(ATTENTION, wrong_gradient), "the gradient", substitute=ONLY_MATH
    ),
    "libraries.torch-attention-cudnn": Fault(too_large(ATTENTION), "in bfloat16, element", substitute=ONLY_MATH),
    "casts.torch-half-convolution": Fault(
        after("torch.nn.functional.conv2d", wrong_gradient), "the gradient of conv2d in"
    ),
    "to.torch-between-gpus": Fault(
        instead(TO, loses_an_element_on_the_way_back), "from cuda:0 to cpu: got 1", GPU, on_devices("cpu", GPU)
    ),
    "libraries.torch-training-step": Fault(returns("torch.optim.SGD.step", None), "got 1.0"),
    "libraries.torch-compile-tracing": Fault(MISCOMPILES, "the gradient of torch.compile"),
    "libraries.torch-compile-inductor": Fault(
        MISCOMPILES,
        "the gradient of torch.compile",
        substitute=together(
            returns("torch.cuda.get_device_capability", (9, 0)),
            instead("torch.compile", lambda real, f, backend, **options: real(f, backend="eager", **options)),
        ),
    ),
    "extensions.torch-build": Fault(extension(extra=-1), "element 299: got -1.0", substitute=extension()),
    "extensions.torch-kernel": Fault(extension(extra=1), "element 300", GPU, substitute=extension()),
    "extensions.triton-kernel": Fault(
        instead(
            "triton.runtime.interpreter.InterpreterBuilder.create_fadd",
            lambda real, builder, left, right: builder.create_fsub(left, right),
        ),
        "2 * x + y in a Triton kernel",
        substitute=together(
            lambda patch: patch.setenv("TRITON_INTERPRET", "1"),
            returns("torch.cuda.get_device_capability", (9, 0)),
            returns("torch.cuda.device", contextlib.nullcontext()),
        ),
    ),
    "workers.shared-memory": Fault(after("torch.Tensor.share_memory_", lambda x: x.zero_()), "changed elements"),
    "workers.dataloader-fork": Fault(LOSES_A_BATCH, "under fork"),
    "workers.dataloader-spawn": Fault(LOSES_A_BATCH, "under spawn"),
    "workers.cuda-tensor-in-child": Fault(
        instead(
            "multiprocessing.context.SpawnContext.Process",
            lambda real, context, target, args, daemon: real(target=len, args=((),), daemon=daemon),
        ),
        "got [0.0, 0.0, 0.0]",
    ),
    "memory.torch-recovers": Fault(instead("torch.ones", unusable_after_a_failure()), "2 rows after"),
    "memory.torch-array-stays-on-host": Fault(instead(TO, moves_the_whole_array), "the bytes behind"),
    "memory.torch-transfer-time": Fault(returns("torch.cuda.Event.elapsed_time", 0.0), "transfer 0.000", GPU),
    "neighbours.numba-no-copy": Fault(after("torch.Tensor.numpy", lambda array: array.copy()), "got [0.0"),
    "neighbours.torchvision-ops": Fault(after("torchvision.ops.nms", lambda kept: kept[:1]), "got [1]"),
}

# Shared bodies that the pretend GPU cannot carry: they leave torch's Python layer, or start real CUDA.
BEYOND_THE_PRETEND_GPU = {
    "casts.torch-autocast",
    "casts.torch-dlpack",
    "libraries.torch-compile-tracing",
    "libraries.torch-sparse",
    "neighbours.numba-no-copy",
    "workers.dataloader-fork",
    "workers.dataloader-spawn",
}
