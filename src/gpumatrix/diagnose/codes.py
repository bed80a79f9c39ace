"""Every finding's code, with its meaning."""

FINDING_CODES: dict[str, str] = {
    "pin-conflict": "The requested versions cannot be installed together.",
    "file-collision": "Two wheels install different files at one path, so one has overwritten the other.",
    "cudnn-too-old": "The cuDNN that loads is older than the one a framework was compiled against.",
    "library-not-found": "A library or tool that a framework needs is absent, or outside its search path.",
    "library-shadowed": "A copy of a CUDA library from elsewhere loads in place of the wheel's.",
    "import-crash": "Importing a framework fails, crashes or hangs, alone or in one order with another.",
    "numpy-abi": "A framework was compiled for another major version of NumPy.",
    "cpu-only-build": "A framework was built without CUDA.",
    "version-mismatch": "The CUDA runtime or cuDNN that loads is not the version that the row names.",
    "gpu-unsupported": "A framework or its cuDNN has no code for the GPU's architecture.",
    "driver-too-old": "The NVIDIA driver is older than the CUDA build or the GPU needs.",
    "check-failed": "A conformance check failed, crashed or timed out, and no other finding explains it.",
    "machine-error": "The network, disk or engine failed, which says nothing about the row.",
}
