// A kernel with the header that real packages use. It takes about nine times as long to compile as small.cu.
#include <torch/extension.h>

template <typename Number>
__global__ void fill(Number* values) { values[threadIdx.x] = 1; }

void launch(torch::Tensor values) {
  AT_DISPATCH_FLOATING_TYPES(values.scalar_type(), "fill", [&] { fill<<<1, 1>>>(values.data_ptr<scalar_t>()); });
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("launch", &launch); }
