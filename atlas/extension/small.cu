// A kernel with the lightest of torch's CUDA headers, and Python's own C API.
#include <Python.h>
#include <c10/cuda/CUDAStream.h>

__global__ void fill(float* values) { values[threadIdx.x] = 1; }

static PyObject* launch(PyObject*, PyObject* address) {
  fill<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>(static_cast<float*>(PyLong_AsVoidPtr(address)));
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"launch", launch, METH_O, nullptr}, {nullptr, nullptr, 0, nullptr}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sample", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_sample() { return PyModule_Create(&definition); }
