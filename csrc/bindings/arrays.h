// NumPy arrays to kernel views. Types, shapes and indices are all checked here, so that no call
// from Python can make a kernel leave its arrays. Nothing is converted or copied.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <initializer_list>
#include <limits>
#include <string>

#include "common/sparse_batch.h"
#include "common/views.h"

namespace dagefast::bindings {

namespace py = pybind11;

constexpr int64_t kAny = -1;
// Row and column numbers are int32, and kernels round counts up to whole tiles.
constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max() - 1024;

inline void require(bool condition, const char* name, const char* complaint) {
  if (!condition) throw py::value_error(std::string(name) + " " + complaint);
}

template <class T>
using Array = py::array_t<T, py::array::c_style>;

// The caller's reference to `object` keeps the data alive.
template <class T>
Array<T> checked(py::handle object, const char* name, std::initializer_list<int64_t> shape) {
  require(py::isinstance<Array<T>>(object), name, "has the wrong type or is not contiguous");
  auto array = py::reinterpret_borrow<Array<T>>(object);
  require(array.ndim() == py::ssize_t(shape.size()), name, "has the wrong number of dimensions");
  py::ssize_t axis = 0;
  for (const int64_t extent : shape) {
    require(extent == kAny || array.shape(axis) == extent, name, "has the wrong shape");
    ++axis;
  }
  return array;
}

template <class T>
const T* vector_of(py::handle object, const char* name, int64_t size) {
  return checked<T>(object, name, {size}).data();
}

template <class T>
Matrix<const T> matrix_of(py::handle object, const char* name, int64_t rows, int64_t cols) {
  const auto array = checked<T>(object, name, {rows, cols});
  require(array.shape(0) <= kMaxExtent, name, "has too many rows");
  return {array.data(), array.shape(0), array.shape(1)};
}

template <class Index>
void require_below(const Index* indices, int64_t count, int64_t bound, const char* name) {
  using Unsigned = std::make_unsigned_t<Index>;
  Unsigned outside = 0;
  for (int64_t i = 0; i < count; ++i) outside |= Unsigned(indices[i]) >= Unsigned(bound);
  require(outside == 0, name, "holds an index that is out of range");
}

// `cols` of kAny means a square matrix.
inline Pattern pattern_of(py::handle indptr, py::handle columns, int64_t cols) {
  const auto starts = checked<int64_t>(indptr, "indptr", {kAny});
  const int64_t rows = starts.size() - 1;
  require(rows >= 0 && rows <= kMaxExtent && cols <= kMaxExtent, "indptr", "has the wrong shape");
  const int64_t* at = starts.data();
  bool ascends = at[0] == 0;
  for (int64_t i = 0; i < rows; ++i) ascends &= at[i] <= at[i + 1];
  require(ascends, "indptr", "must ascend from 0");
  const Pattern pattern{at, vector_of<int32_t>(columns, "columns", at[rows]), rows};
  require_below(pattern.columns, at[rows], cols == kAny ? rows : cols, "columns");
  return pattern;
}

template <class T>
Csr<T> csr_of(py::handle indptr, py::handle columns, py::handle values, int64_t cols) {
  const Pattern pattern = pattern_of(indptr, columns, cols);
  return {pattern, vector_of<T>(values, "values", pattern.entries()),
          cols == kAny ? pattern.rows : cols};
}

// Checks the batch's rows alone: the whole matrix would cost more than the kernel.
template <class T>
SparseBatch<T> batch_of(const py::tuple& parts, int64_t cols) {
  const auto starts = checked<int64_t>(parts[0], "indptr", {kAny});
  const auto columns = checked<int32_t>(parts[1], "columns", {kAny});
  const auto ids = checked<int64_t>(parts[3], "ids", {kAny});
  const int64_t rows = starts.size() - 1, entries = columns.size();
  require(rows >= 0 && cols <= kMaxExtent, "indptr", "has the wrong shape");
  require_below(ids.data(), ids.size(), rows, "ids");
  for (py::ssize_t slot = 0; slot < ids.size(); ++slot) {
    const int64_t begin = starts.data()[ids.data()[slot]],
                  end = starts.data()[ids.data()[slot] + 1];
    require(0 <= begin && begin <= end && end <= entries, "indptr", "must ascend from 0");
    require_below(columns.data() + begin, end - begin, cols, "columns");
  }
  const Csr<T> x{
      {starts.data(), columns.data(), rows}, vector_of<T>(parts[2], "values", entries), cols};
  return {x, ids.data(), ids.size(), parts[5].cast<double>(),
          vector_of<int64_t>(parts[4], "key", 2)};
}

inline Edges edges_of(py::handle heads, int64_t head_rows, py::handle tails, int64_t tail_rows) {
  const auto first = checked<int32_t>(heads, "heads", {kAny});
  const Edges edges{first.data(), vector_of<int32_t>(tails, "tails", first.size()), first.size()};
  require_below(edges.heads, edges.count, head_rows, "heads");
  require_below(edges.tails, edges.count, tail_rows, "tails");
  return edges;
}

}  // namespace dagefast::bindings
