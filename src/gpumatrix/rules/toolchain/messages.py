"""Lists the errors that compilers and builders print, for the site's search."""

from gpumatrix.conformance.toolchain.torch_rules import BUILDER_FILE
from gpumatrix.model.message import NO_FAULT, Message

_MISSING, _MISMATCH = "toolchain-missing", "toolchain-mismatch"
_TRITON = "triton/runtime/build.py"

_NO_NVCC = (
    "There is no nvcc, which neither the driver nor torch includes. Install conda-forge's cuda-nvcc-impl for torch's"
    " CUDA, and set CUDA_HOME to its prefix."
)
_WRONG_HOME = "CUDA_HOME names a folder that has no bin/nvcc, or the toolkit there has only the runtime libraries."
_NO_COMPILER = "There is no C++ compiler. Install g++, or conda-forge's gxx, in a version that nvcc accepts."
_NO_MSVC = "Install Visual Studio's Build Tools with the C++ workload, and build in its x64 Native Tools prompt."
_NO_NINJA = "Install ninja with pip, and activate the environment so that ninja is on PATH."
_OTHER_CUDA = "nvcc is from another CUDA than torch. Point CUDA_HOME at a toolkit of torch.version.cuda's release."
_NEW_COMPILER = "The compiler is too new for this nvcc. Set CC and CXX to an older one, such as conda-forge's gxx."
_OLD_COMPILER = "The compiler is too old for this torch. Set CC and CXX to a newer one, such as conda-forge's gxx."
_ARCHITECTURE = (
    "This nvcc does not know that GPU architecture. Blackwell needs nvcc 12.8 or later, and CUDA 13 has dropped"
    " everything before Turing. Use another nvcc, or leave the architecture out of TORCH_CUDA_ARCH_LIST."
)
_ISOLATION = (
    "The package's build imports torch, and the installer builds in an empty environment. Install torch first, and"
    " pass --no-build-isolation to pip or uv. In a uv project, set no-build-isolation-package."
)
_MEMORY = "A compiler ran out of memory, because ninja starts one for each core. Set MAX_JOBS to a smaller number."
_LIBRARY_HEADERS = (
    "The toolkit lacks the headers of CUDA's libraries. Add the include folders of the nvidia-* wheels to CPATH, or"
    " install conda-forge's libcublas-dev, libcusparse-dev and libcusolver-dev."
)
_NO_CCCL = "The toolkit lacks CCCL's headers. Install nvidia-cuda-cccl from PyPI, or cuda-cccl from conda-forge."
_RUNTIME_HEADERS = (
    "The compiler does not find the toolkit's headers. With conda's nvcc, add targets/x86_64-linux/include to CPATH."
)
_LINK_RUNTIME = (
    "The linker does not find CUDA's runtime. Add the toolkit's lib folder to LIBRARY_PATH. NVIDIA's wheels have no"
    " libcudart.so, so also link that name to the versioned file."
)
_PYTHON_HEADERS = "This Python has no headers. Install python3-dev, or use a Python from uv or conda-forge."
_MIXED_WHEELS = (
    "NVIDIA's compiler wheels are from different releases. Pin nvidia-cuda-nvcc, nvidia-nvvm and nvidia-cuda-crt to"
    " the minor release of nvidia-cuda-runtime."
)
_LOOK_ABOVE = "This line ends every failed build. Search for the first line above it that has `error` or `fatal`."
_CMAKE_TRIAL = "nvcc could not compile an empty file, so it does not fit the compiler. Its own error follows this line."

_OF_TORCH = (
    Message(_MISSING, "CUDA_HOME environment variable is not set", BUILDER_FILE, _NO_NVCC),
    Message(_MISSING, "CUDA was not found on the system, please set the CUDA_HOME", BUILDER_FILE, _NO_NVCC),
    Message(_MISSING, "nvcc not found at", BUILDER_FILE, _WRONG_HOME),
    Message(_MISSING, "Ninja is required to load C++ extensions", BUILDER_FILE, _NO_NINJA),
    Message(
        _MISSING,
        "arch_list[-1] += '+PTX'",
        BUILDER_FILE,
        "No GPU is visible, so torch cannot tell which to compile for. Set TORCH_CUDA_ARCH_LIST, for example to 8.0.",
    ),
    Message(_MISSING, "No working C++ compiler found", "torch/_inductor/exc.py", _NO_COMPILER),
    Message(_MISSING, "Command '['which', 'c++']' returned non-zero exit status", None, _NO_COMPILER),
    Message(_MISSING, "Error checking compiler version for cl", None, _NO_MSVC),
    Message(_MISSING, "Command '['where', 'cl']' returned non-zero exit status", None, _NO_MSVC),
    Message(
        _MISSING,
        "VC environment is activated but DISTUTILS_USE_SDK is not set",
        BUILDER_FILE,
        "In a Visual Studio prompt, set DISTUTILS_USE_SDK to 1.",
    ),
    Message(
        _MISSING,
        "cannot import name 'packaging' from 'pkg_resources'",
        None,
        "The builder of torch 2.1 and earlier needs setuptools<70.",
    ),
    Message(_MISMATCH, "mismatches the version that was used to compile", BUILDER_FILE, _OTHER_CUDA),
    Message(_MISMATCH, "than the maximum required version by CUDA", BUILDER_FILE, _NEW_COMPILER),
    Message(_MISMATCH, "than the minimum required version by CUDA", BUILDER_FILE, _OLD_COMPILER),
    Message(_MISMATCH, "with a too old version of GCC", "torch/include/c10/util/C++17.h", _OLD_COMPILER),
    Message(
        _MISMATCH,
        "or later compatible compiler is required to use",
        "torch/include/ATen/ATen.h",
        "The package asks for an older C++ standard than this torch needs. Use a newer release of the package.",
    ),
    Message(
        _MISMATCH,
        "Unknown CUDA arch (…) or GPU not supported",
        BUILDER_FILE,
        "This torch is older than the GPU, or TORCH_CUDA_ARCH_LIST is misspelt. Write it as 8.0;8.6+PTX.",
    ),
    Message(
        NO_FAULT,
        "has a minor version mismatch with the version that was used to compile",
        BUILDER_FILE,
        "torch builds with any nvcc of its own major version.",
    ),
    Message(
        NO_FAULT,
        "version bounds defined for CUDA version",
        BUILDER_FILE,
        "torch has no table of compilers for this nvcc, and leaves that check to nvcc.",
    ),
    Message("build-failed", "Error compiling objects for extension", BUILDER_FILE, _LOOK_ABOVE, is_vague=True),
    Message("build-failed", "ninja: build stopped: subcommand failed", None, _LOOK_ABOVE, is_vague=True),
)

_OF_NVCC = (
    Message(_MISMATCH, "unsupported GNU version", None, _NEW_COMPILER),
    Message(_MISMATCH, "unsupported clang version", None, _NEW_COMPILER),
    Message(_MISMATCH, "Unsupported gpu architecture", None, _ARCHITECTURE),
    Message(_MISMATCH, "is not defined for option 'gpu-architecture'", None, _ARCHITECTURE),
    Message(_MISMATCH, "is not defined for option 'std'", None, "This nvcc is too old for that C++ standard."),
    Message(_MISMATCH, "flag is not supported with the configured host compiler", None, _OLD_COMPILER),
    Message(
        _MISMATCH,
        "exception specification is incompatible with that of previous function",
        None,
        "This nvcc's headers conflict with those of glibc 2.41 and later. Use a newer nvcc, or conda-forge's gxx with"
        " sysroot 2.28, which brings older headers.",
    ),
    Message(_MISMATCH, "parameter packs not expanded with", None, "nvcc before 11.6.2 cannot parse gcc 11's headers."),
    Message(
        _MISMATCH,
        "pybind11/cast.h…expected template-name before",
        None,
        "nvcc before 12.2 with gcc 12 cannot compile the pybind11 in torch up to 2.2. Use gcc 11 or a newer nvcc.",
    ),
    Message(_MISMATCH, "CUDA compiler and CUDA toolkit headers are incompatible", None, _MIXED_WHEELS),
    Message(_MISMATCH, "Unsupported .version…current version is", None, _MIXED_WHEELS),
    Message(_MISSING, "Failed to preprocess host compiler properties", None, _NO_COMPILER),
    Message(
        _MISSING, "cicc: not found", None, "The toolkit lacks NVVM. Install nvidia-nvvm, or all of cuda-nvcc-impl."
    ),
    Message(_MISSING, "'cicc' died due to signal 9", None, _MEMORY),
    Message(_MISSING, "nvcc: not found", None, _NO_NVCC),
    Message(_MISSING, "nvcc: command not found", None, _NO_NVCC),
    Message(_MISSING, "No such file or directory: '…bin/nvcc'", None, _WRONG_HOME),
)

_OF_GCC = (
    *(
        Message(_MISSING, f"{header}: No such file or directory", None, advice)
        for headers, advice in (
            (("Python.h",), _PYTHON_HEADERS),
            (("cuda_runtime.h", "cuda_runtime_api.h", "cuda.h", "crt/host_config.h"), _RUNTIME_HEADERS),
            (("crt/host_defines.h",), _RUNTIME_HEADERS),
            (("cublas_v2.h", "cublasLt.h", "cusparse.h", "cusolverDn.h", "curand_kernel.h"), _LIBRARY_HEADERS),
            (("nv/target", "thrust/complex.h", "cub/cub.cuh"), _NO_CCCL),
        )
        for header in headers
    ),
    Message(_MISSING, "cannot find -lcudart", None, _LINK_RUNTIME),
    Message(_MISSING, "cannot find -lcudadevrt", None, _LINK_RUNTIME),
    Message(
        _MISSING,
        "cannot find -lcuda:",
        None,
        "The linker needs the driver's libcuda.so. Add the toolkit's stubs folder to LIBRARY_PATH.",
    ),
    Message(_MISSING, "cannot execute 'cc1plus'", None, "gcc is installed without g++ of the same version."),
    Message(_MISSING, "error trying to exec 'cc1plus'", None, "gcc is installed without g++ of the same version."),
    Message(_MISSING, "Killed signal terminated program cc1plus", None, _MEMORY),
    Message(_MISSING, "error: command '…' failed: No such file or directory", None, _NO_COMPILER),
    Message(_MISMATCH, "unrecognized command…line option '-std=c++", None, _OLD_COMPILER),
)

_OF_MSVC = (
    Message(_MISSING, "Microsoft Visual C++ 14.0 or greater is required", None, _NO_MSVC),
    Message(_MISSING, "Cannot find compiler 'cl.exe' in PATH", None, _NO_MSVC),
    Message(
        _MISMATCH,
        "unsupported Microsoft Visual Studio version",
        None,
        "MSVC is too new for this nvcc. Use a newer nvcc, or add an older MSVC toolset in Visual Studio's installer.",
    ),
    Message(
        _MISMATCH,
        "Unexpected compiler version, expected CUDA",
        None,
        "MSVC's standard library refuses this nvcc. Use the CUDA release that it names, or an older MSVC toolset.",
    ),
)

_OF_PACKAGES = (
    Message(_MISSING, "Failed to find C compiler", _TRITON, "Triton needs gcc or clang. Install one, or set CC."),
    Message(_MISSING, "CUDA_HOME does not exist, unable to compile CUDA op", None, _NO_NVCC),  # DeepSpeed
    Message(_MISMATCH, "does not match the version torch was compiled with…unable to compile", None, _OTHER_CUDA),
    Message(_MISSING, "Could not find nvcc and default cuda_home", None, _NO_NVCC),  # FlashInfer
    Message(_MISSING, "was requested, but nvcc was not found", None, _NO_NVCC),  # flash-attn and its relatives
    Message(_MISSING, "name 'bare_metal_version' is not defined", None, _NO_NVCC),
    Message(_MISMATCH, "is only supported on CUDA 1…and above", None, "The nvcc that CUDA_HOME names is too old."),
    # CMake
    Message(_MISSING, "No CMAKE_CUDA_COMPILER could be found", None, f"{_NO_NVCC} CMake takes it from CUDACXX."),
    Message(_MISSING, "Could not find…nvcc…please set CUDAToolkit_ROOT", None, _NO_NVCC),
    Message(_MISSING, "Failed to find nvcc", None, _NO_NVCC),
    Message(_MISSING, "No CMAKE_CXX_COMPILER could be found", None, _NO_COMPILER),
    Message(
        _MISSING,
        'CUDA_ARCHITECTURES is set to "native", but no',
        None,
        "No GPU is visible, so CMake cannot tell which to compile for. Set CUDAARCHS, for example to 80.",
    ),
    Message(_MISMATCH, "Compiling the CUDA compiler identification source file", None, _CMAKE_TRIAL, is_vague=True),
    # pip and uv
    Message(_MISSING, "No module named 'torch'", None, f"If an install printed this: {_ISOLATION}", is_vague=True),
    Message(_MISSING, "No module named 'torch'…Getting requirements to build wheel", None, _ISOLATION),
    Message(_MISSING, "No module named 'torch'…This error originates from a subprocess", None, _ISOLATION),
    Message(_MISSING, "depends on `torch`, but doesn't declare it as a build dependency", None, _ISOLATION),
)

MESSAGES = (*_OF_TORCH, *_OF_NVCC, *_OF_GCC, *_OF_MSVC, *_OF_PACKAGES)
