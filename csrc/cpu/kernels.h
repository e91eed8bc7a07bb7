// The CPU's kernels. Their last argument is a number of threads, and callers check their indices.
//
// kernels.cpp is compiled once for each instruction set and fills a table; dispatch.cpp says which
// of the tables this processor can run.
#pragma once

#include <vector>

#include "common/convolution.h"
#include "common/kernels.h"
#include "common/learners.h"
#include "common/mlp.h"

namespace dagefast::cpu {

// A GPU has cuDNN for these, so they are not in the table that both devices fill.
template <class T>
struct ConvolutionKernels {
  void (*convolve)(Convolution<T> layer, int threads);
  void (*convolve_gradient)(ConvolutionGradient<T> layer, int threads);
};

// AutoLabeler's, in float32. Labels are few, so trees are grown and weights fitted on the host. The
// others' twins are a few large operations, which suit a GPU.
struct LearnerKernels {
  void (*grow_trees)(TreeTraining training, GrownTrees out, int threads);
  void (*mean_over_leaves)(Matrix<const int32_t> leaves, int64_t groups, Matrix<const float> values,
                           float* out, int threads);
  void (*mean_within_leaves)(Matrix<const int32_t> leaves, int64_t groups, const float* values,
                             Matrix<float> out, int threads);
  void (*laplacian_kernel)(Matrix<const float> x, Matrix<const float> y, float* out, int threads);
  void (*mixture_em)(MixtureEm em, int threads);
  void (*stacking_weights)(StackingWeights problem, int threads);
  void (*mlp_logits)(MlpRows x, Mlp<const float> mlp, float* out, int threads);
  void (*train_mlp)(MlpTraining training, int threads);
};

struct InstructionSet : KernelTable<int> {
  const char* name;
  // The union of the edges (i, neighbours[i, :]), without self-loops. Returns the number of edges.
  int64_t (*knn_graph)(Matrix<const int64_t> neighbours, GraphBuffers out, int threads);
  ConvolutionKernels<float> convolution_f32;
  ConvolutionKernels<double> convolution_f64;
  LearnerKernels learners;
  void (*dense_product_f32)(DenseProduct<float> product, int threads);
  void (*dense_product_f64)(DenseProduct<double> product, int threads);
};

// The instruction sets that are built in and that this processor runs, fastest first.
std::vector<const InstructionSet*> instruction_sets();

}  // namespace dagefast::cpu
