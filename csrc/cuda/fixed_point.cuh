// The stages of conjugate gradients for (I - mu P) F = source, on all columns at once.
//
// A stage passes over the cells and ends in a number for each column, which stays on the device.
// The vectors are doubles, which spares the restarts that the CPU's solver needs.
#pragma once

#include "common/kernels.h"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

struct ColumnState {
  double size;  // the source's largest value, by which the column is divided: squares stay in range
  double source_norm, goal, norm;  // squared; the last two of the residual
  double step, momentum;           // 0 for a column that is done
};

template <class T>
struct Solver {
  Csr<T> p;
  LinearSystem<T> system;
  Matrix<double> solution, residual, direction;
  Matrix<double> image;  // (I - mu P) direction
  ColumnState* columns;

  __device__ double scaled(const T* matrix, int64_t i, int64_t c) const {
    const double size = columns[c].size;
    return matrix && size != 0 ? matrix[i * solution.cols + c] / size : 0;
  }

  // A cell of (I - mu P) x.
  __device__ double apply(const Matrix<double>& x, int64_t i, int64_t c) const {
    double sum = 0;
    const int64_t end = p.indptr[i + 1];
#pragma unroll 4
    for (int64_t e = p.indptr[i]; e < end; ++e) sum += p.values[e] * x.row(p.columns[e])[c];
    return x.row(i)[c] - system.mu * sum;
  }
};

template <class T>
struct MeasureSource {
  Solver<T> s;

  __device__ double cell(int64_t i, int64_t c) const {
    return fabs(double(s.system.source.row(i)[c]));
  }
  __device__ void finish(int64_t c, double largest) const {
    s.columns[c] = {largest, 0, 0, 0, 0, 0};
  }
};

template <class T>
struct LoadStart {
  Solver<T> s;

  __device__ double cell(int64_t i, int64_t c) const {
    s.solution.row(i)[c] = s.scaled(s.system.start, i, c);
    const double source = s.scaled(s.system.source.data, i, c);
    return source * source;
  }
  __device__ void finish(int64_t c, double norm) const {
    const double share = fmax(s.system.tolerance / 2, 1e-16);  // the rest is for rounding to T
    s.columns[c].source_norm = norm;
    s.columns[c].goal = share * share * norm;
  }
};

template <class T>
struct TrueResidual {
  Solver<T> s;

  __device__ double cell(int64_t i, int64_t c) const {
    const double r = s.scaled(s.system.source.data, i, c) - s.apply(s.solution, i, c);
    s.residual.row(i)[c] = s.direction.row(i)[c] = r;
    return r * r;
  }
  __device__ void finish(int64_t c, double norm) const { s.columns[c].norm = norm; }
};

template <class T>
struct ChooseStep {
  Solver<T> s;

  __device__ double cell(int64_t i, int64_t c) const {
    const double image = s.image.row(i)[c] = s.apply(s.direction, i, c);
    return s.direction.row(i)[c] * image;
  }
  __device__ void finish(int64_t c, double curvature) const {
    ColumnState& column = s.columns[c];
    column.step = column.norm > column.goal && curvature > 0 ? column.norm / curvature : 0;
  }
};

template <class T>
struct TakeStep {
  Solver<T> s;

  __device__ double cell(int64_t i, int64_t c) const {
    const double step = s.columns[c].step;
    s.solution.row(i)[c] += step * s.direction.row(i)[c];
    const double r = s.residual.row(i)[c] -= step * s.image.row(i)[c];
    return r * r;
  }
  __device__ void finish(int64_t c, double norm) const {
    ColumnState& column = s.columns[c];
    column.momentum = column.step > 0 && norm > column.goal ? norm / column.norm : 0;
    column.norm = norm;
  }
};

template <class T>
struct Turn {
  Solver<T> s;

  __device__ void operator()(int64_t cell) const {
    const double momentum = s.columns[cell % s.solution.cols].momentum;
    s.direction.data[cell] = s.residual.data[cell] + momentum * s.direction.data[cell];
  }
};

// Leaves the rounded values in the solution too, so that the residual is that of the output.
template <class T>
struct WriteSolution {
  Solver<T> s;
  T* out;

  __device__ void operator()(int64_t cell) const {
    const int64_t i = cell / s.solution.cols, c = cell % s.solution.cols;
    out[cell] = T(s.solution.data[cell] * s.columns[c].size);
    s.solution.data[cell] = s.scaled(out, i, c);
  }
};

}  // namespace dagefast::cuda
