// The extension that the `extensions` checks build. It uses Python's C API and torch's lightest CUDA header, because
// <torch/extension.h> takes nine times as long to compile. Arrays are passed as the addresses of their data.
#include <Python.h>
#include <c10/cuda/CUDAStream.h>

#include <string>

__host__ __device__ float combined(float x, float y) { return 2 * x + y; }

__global__ void combine_kernel(const float* x, const float* y, float* out, int count) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) out[index] = combined(x[index], y[index]);
}

// combine(device, x, y, out, count) sets out to 2 * x + y. A GPU must be the current device.
static PyObject* combine(PyObject*, PyObject* arguments) {
  const char* name;
  unsigned long long addresses[3];
  int count;
  if (!PyArg_ParseTuple(arguments, "sKKKi", &name, &addresses[0], &addresses[1], &addresses[2], &count)) return nullptr;
  const float* x = reinterpret_cast<float*>(addresses[0]);
  const float* y = reinterpret_cast<float*>(addresses[1]);
  float* out = reinterpret_cast<float*>(addresses[2]);
  try {
    // This passes a std::string to torch's own library, which works only if both have the same C++ ABI.
    c10::Device device{std::string(name)};
    if (device.is_cuda()) {
      combine_kernel<<<(count + 127) / 128, 128, 0, c10::cuda::getCurrentCUDAStream().stream()>>>(x, y, out, count);
      cudaError_t status = cudaGetLastError();
      if (status != cudaSuccess) return PyErr_Format(PyExc_RuntimeError, "CUDA error: %s", cudaGetErrorString(status));
    } else {
      for (int index = 0; index < count; index++) out[index] = combined(x[index], y[index]);
    }
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"combine", combine, METH_VARARGS, nullptr}, {nullptr, nullptr, 0, nullptr}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "conformance_extension", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_conformance_extension() { return PyModule_Create(&definition); }
