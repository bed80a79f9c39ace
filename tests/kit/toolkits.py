"""Miniature CUDA toolkits and compilers: shell scripts that answer as the real programs do, and their headers."""

HOST_CONFIG = """\
#if defined(__GNUC__)
#if __GNUC__ > {gcc}

#error -- unsupported GNU version! gcc versions later than {gcc} are not supported!
#endif
#if defined(__HORIZON__)
#if (__clang_major__ >= 9)
#error -- unsupported HOS clang version!
#endif
#endif
#if (__clang_major__ >= 18) || (__clang_major__ < 3) || ((__clang_major__ == 3) &&  (__clang_minor__ < 3))
#error -- unsupported clang version!
#endif
#endif
#if _MSC_VER < 1910 || _MSC_VER >= 1950
#error -- unsupported Microsoft Visual Studio version!
#endif
"""
HELP = "Allowed values:  'c++03','c++11',\n  'c++17'. Allowed values: 'compute_75','compute_90a','sm_75','sm_90a'."


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def program(path, body=""):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def toolkit(root, release="12.4", gcc=13, top=".", lib="lib64", name="nvcc", knows=""):
    """Create a toolkit with its headers and libraries under `top`. `knows` is a variable that this nvcc reads."""
    version = f"Cuda compilation tools, release {release}, V{release}.99"
    program(root / "bin" / name, f'# {knows}\ncase "$1" in --version) echo "{version}";; --help) echo "{HELP}";; esac')
    write(root / "bin/nvcc.profile")
    program(root / "nvvm/bin/cicc")
    write(root / top / "include/crt/host_config.h", HOST_CONFIG.format(gcc=gcc))
    major, minor = map(int, release.split("."))
    write(root / top / "include/cuda_runtime_api.h", f"#define CUDART_VERSION  {major * 1000 + minor * 10}\n")
    for file in ("include/cuda_runtime.h", "include/nv/target", "include/thrust/version.h", f"{lib}/libcudart.so"):
        write(root / top / file)
    return root


def compiler(path, major, *, is_clang=False, has_cxx=True):
    macros = {"__GNUC__": 4 if is_clang else major, "__GNUC_MINOR__": 2, "__GLIBC__": 2, "__GLIBC_MINOR__": 28}
    macros |= {"__clang_major__": major} if is_clang else {}
    refusal = "" if has_cxx else """case "$*" in *c++*) echo "cannot execute 'cc1plus'" >&2; exit 1;; esac\n"""
    return program(path, refusal + "\n".join(f"echo '#define {name} {value}'" for name, value in macros.items()))
